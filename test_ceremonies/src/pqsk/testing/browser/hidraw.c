/* A preload that makes /dev/hidraw0 a connection to the packet socket at $PQSK_HIDRAW.
 *
 * Like a hidraw node, such a socket keeps the bounds of each report and can be polled, so read and
 * write need no help. _hidraw.py compiles this file, and defines NAME, VENDOR, PRODUCT and DESCRIPTOR.
 */
#undef _FORTIFY_SOURCE
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/hidraw.h>
#include <linux/input.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define NEXT(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static const unsigned char descriptor[] = {DESCRIPTOR};

/* The latest connections, by inode: a descriptor's number is reused, and asking a socket for its
 * peer is not allowed in a browser's sandboxed processes. */
enum { REMEMBERED = 256 };
static _Atomic ino64_t inodes[REMEMBERED];
static _Atomic unsigned opened;

/* umockdev's preload holds these locks across calls such as open, and knows nothing of fork. A child
 * forked while another thread held one would wait for it for ever. Chromium starts its network
 * process that way, and would then never load a page. */
extern pthread_mutex_t trap_path_lock __attribute__((weak)), ioctl_lock __attribute__((weak));

static void free_locks(void) {
    if (&trap_path_lock) pthread_mutex_init(&trap_path_lock, NULL);
    if (&ioctl_lock) pthread_mutex_init(&ioctl_lock, NULL);
}

__attribute__((constructor)) static void survive_forks(void) { pthread_atfork(NULL, NULL, free_locks); }

static int is_device(mode_t mode, ino64_t inode) {
    for (int i = 0; S_ISSOCK(mode) && i < REMEMBERED; i++)
        if (inodes[i] == inode) return 1;
    return 0;
}

static int is_device_path(const char *path) {
    return getenv("PQSK_HIDRAW") && strcmp(path, "/dev/hidraw0") == 0;
}

static int open_device(int flags) {
    struct sockaddr_un relay = {.sun_family = AF_UNIX};
    struct stat64 status;
    snprintf(relay.sun_path, sizeof relay.sun_path, "%s", getenv("PQSK_HIDRAW"));
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | (flags & O_CLOEXEC ? SOCK_CLOEXEC : 0), 0);
    if (fd < 0) return -1;
    if (connect(fd, (struct sockaddr *)&relay, sizeof relay) || NEXT(fstat64)(fd, &status) ||
        fcntl(fd, F_SETFL, flags & O_NONBLOCK)) {
        close(fd);
        errno = ENODEV;
        return -1;
    }
    inodes[opened++ % REMEMBERED] = status.st_ino;
    return fd;
}

#define WRAP_OPEN(name)                                                                \
    int name(const char *path, int flags, ...) {                                       \
        va_list rest;                                                                  \
        va_start(rest, flags);                                                         \
        int creates = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE;             \
        mode_t mode = creates ? va_arg(rest, mode_t) : 0;                              \
        va_end(rest);                                                                  \
        return is_device_path(path) ? open_device(flags) : NEXT(name)(path, flags, mode); \
    }
WRAP_OPEN(open)
WRAP_OPEN(open64)

/* What programs built with _FORTIFY_SOURCE call instead. */
int __open_2(const char *path, int flags) { return open(path, flags); }
int __open64_2(const char *path, int flags) { return open64(path, flags); }

#define WRAP_FSTAT(name, type)                                             \
    int name(int fd, struct type *status) {                                \
        int result = NEXT(name)(fd, status);                               \
        if (result == 0 && is_device(status->st_mode, status->st_ino))     \
            status->st_mode = S_IFCHR | 0600;                              \
        return result;                                                     \
    }
WRAP_FSTAT(fstat, stat)
WRAP_FSTAT(fstat64, stat64)

int ioctl(int fd, unsigned long request, ...) {
    va_list rest;
    va_start(rest, request);
    void *argument = va_arg(rest, void *);
    va_end(rest);

    struct stat64 status;
    if (_IOC_TYPE(request) != 'H' || NEXT(fstat64)(fd, &status) || !is_device(status.st_mode, status.st_ino))
        return NEXT(ioctl)(fd, request, argument);

    switch (_IOC_NR(request)) {
    case _IOC_NR(HIDIOCGRDESCSIZE):
        *(int *)argument = sizeof descriptor;
        return 0;
    case _IOC_NR(HIDIOCGRDESC):
        memcpy(((struct hidraw_report_descriptor *)argument)->value, descriptor, sizeof descriptor);
        return 0;
    case _IOC_NR(HIDIOCGRAWINFO):
        *(struct hidraw_devinfo *)argument = (struct hidraw_devinfo){BUS_USB, VENDOR, PRODUCT};
        return 0;
    case _IOC_NR(HIDIOCGRAWNAME(0)): {
        size_t length = sizeof NAME < _IOC_SIZE(request) ? sizeof NAME : _IOC_SIZE(request);
        memcpy(argument, NAME, length);
        return length;
    }
    default:
        errno = EINVAL;
        return -1;
    }
}
