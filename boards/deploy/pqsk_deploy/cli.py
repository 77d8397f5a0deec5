"""The command line of `deploy.py`."""

import argparse
import signal
import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from fido2.ctap import CtapDevice, CtapError
from fido2.ctap2 import Ctap2

from . import DeployError, bare_metal, build, image, measure, tools
from .attestation import Attestation
from .check import Stopwatch, check
from .device import open_key, plugged_in
from .emulator.flash import Flash
from .emulator.kernel import Kernel
from .emulator.port import Port
from .emulator.renode.chip import Chip, CryptoCell
from .emulator.renode.link import Renode
from .install import PROGRAMMERS, Installer
from .layout import APPS_START, BOARDS, Board
from .tbf import Application

_SECONDS_TO_BOOT = 60
_TOCK, _EMBASSY = "tock", "embassy"
# The options that only one runtime has.
_OWN_OPTIONS = {"kernel": _TOCK, "lock_debug_port": _EMBASSY, "cryptocell": _EMBASSY}
_OPEN = "The debug port stays open, so whoever holds the board can read it. See --lock-debug-port"
# By whether the board is a dongle.
_LOCKED = {
    True: "This image locks the debug port for good; updates still work. See --no-lock-debug-port",
    False: "warning: this image locks the debug port, so each update erases every credential",
}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        for name, runtime in _OWN_OPTIONS.items():
            if getattr(arguments, name, None) and arguments.runtime != runtime:
                raise DeployError(f"--{name.replace('_', '-')} is for --runtime {runtime} only")
        arguments.run(arguments)
    except (DeployError, OSError, CtapError) as error:
        tools.say(f"error: {error}")
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0


def _parser() -> argparse.ArgumentParser:
    runtime = argparse.ArgumentParser(add_help=False)
    runtime.add_argument(
        "--runtime",
        type=_word,
        choices=(_EMBASSY, _TOCK),
        default=_EMBASSY,
        help="bare metal, or an application for the Tock kernel (default: embassy)",
    )
    board = argparse.ArgumentParser(add_help=False, parents=[runtime])
    names = ", ".join(board.name for board in BOARDS)
    board.add_argument("--board", required=True, type=_board, metavar="NAME", help=names)
    board.add_argument(
        "--kernel", type=_path, metavar="FILE", help="a dongle's Tock kernel, the .bin from OpenSK"
    )
    board.add_argument("--output", type=_path, metavar="DIR", help="where the image goes")
    board.add_argument(
        "--lock-debug-port",
        action=argparse.BooleanOptionalAction,
        help="shut out debug probes; only erasing the whole chip, credentials and all, undoes it "
        "(default: lock a dongle, and ask before flashing a DK)",
    )
    board.set_defaults(image=None)
    board.add_argument("--dry-run", action="store_true", help="build, but touch no board")
    key = argparse.ArgumentParser(add_help=False)
    key.add_argument("--socket", type=_path, metavar="PATH", help="an emulator, in place of USB")
    prebuilt = argparse.ArgumentParser(add_help=False, parents=[runtime])
    prebuilt.add_argument(
        "--image", type=_path, metavar="FILE", help="run this .hex, .uf2 or .tbf; do not build"
    )

    parser = argparse.ArgumentParser(
        prog="deploy.py", description="The pqsk firmware for the nRF52840. See docs/firmware.md."
    )
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    commands = {}
    for name, run, parents, summary in (
        ("build", _build, [board], "build a board's image, and print its path"),
        ("flash", _flash, [board], "build and install it, keeping all credentials"),
        ("provision", _provision, [key], "install a batch's attestation key"),
        ("check", _check, [key], "verify and time a board's signatures"),
        ("emulate", _emulate, [prebuilt], "run the image on an emulated board that touches itself"),
        ("measure", _measure, [prebuilt], "print the modelled times and the use of RAM"),
    ):
        commands[name] = subparsers.add_parser(
            name, parents=parents, help=summary, description=summary
        )
        commands[name].set_defaults(run=run)

    for name in ("flash", "provision"):
        commands[name].add_argument(
            "--attestation",
            nargs=2,
            type=_path,
            required=name == "provision",
            metavar=("KEY", "CERTIFICATE"),
            help="install the P-256 key and certificate that a batch of boards shares",
        )
    flash = commands["flash"].add_argument
    flash("--programmer", choices=PROGRAMMERS, default="jlink", help="the DK's (default: jlink)")
    flash("--device", type=_path, metavar="PATH", help="a dongle's serial port or drive")
    flash("--image", type=_path, metavar="FILE", help="a bare-metal .hex or .uf2; do not build")
    flash("--no-wait", "--no-attestation", action="store_true", help="do not wait for the key")
    emulate = commands["emulate"].add_argument
    emulate("--store", required=True, type=_path, metavar="DIR", help="keeps the flash")
    emulate("--socket", required=True, type=Path, metavar="PATH", help="where the key listens")
    emulate(
        "--cryptocell",
        type=_word,
        choices=[health.name.lower() for health in CryptoCell],
        help="how the modelled CryptoCell behaves (default: working)",
    )
    figures = commands["measure"].add_argument
    figures(
        "--only",
        nargs="+",
        choices=measure.PARTS,
        default=measure.PARTS,
        metavar="PART",
        help=f"some of {', '.join(measure.PARTS)}",
    )
    figures("--profile", action="store_true", help="list each command's costliest functions")
    return parser


def _board(name: str) -> Board:
    for board in BOARDS:
        if name.strip().lower().replace("-", "_") in (board.name, board.opensk_name):
            return board
    names = ", ".join(board.name for board in BOARDS)
    raise argparse.ArgumentTypeError(f"{name!r} is none of {names}")


def _word(text: str) -> str:
    return text.strip().lower()


def _path(text: str) -> Path:
    """Absolute, because tools run in the firmware's folder."""
    return Path(text).expanduser().absolute()


def _build(arguments: argparse.Namespace) -> None:
    contents, file = _build_image(arguments)
    if _lacks_kernel(arguments):
        tools.say(f"This is the application alone, at {contents}. A dongle needs --kernel too")
    print(file)


def _lacks_kernel(arguments: argparse.Namespace) -> bool:
    return bool(arguments.runtime == _TOCK and arguments.board.is_dongle and not arguments.kernel)


def _locks_debug_port(arguments: argparse.Namespace, given: bare_metal.Settings | None) -> bool:
    """`given` is from a file, which keeps its choice on the board that it was made for."""
    board: Board = arguments.board
    if arguments.lock_debug_port is not None:
        return bool(arguments.lock_debug_port)
    if given and given.buttons == board.buttons and (board.is_dongle or given.locks_debug_port):
        return given.locks_debug_port
    if board.is_dongle or arguments.run is not _flash or not sys.stdin.isatty():
        return board.is_dongle
    tools.say(
        "An open debug port gives the key's secrets to whoever holds the board. A locked one makes "
        "each update erase every credential. Lock it? [y/N]"
    )
    return _word(sys.stdin.readline()) in ("y", "yes")


def _build_image(arguments: argparse.Namespace) -> tuple[image.Image, Path]:
    board = arguments.board
    kernel = image.read_kernel(arguments.kernel, board) if arguments.kernel else None
    tools.say(f"Building for {board.name}")
    if arguments.runtime == _EMBASSY:
        given = image.Image.read(arguments.image) if arguments.image else None
        locks = _locks_debug_port(arguments, bare_metal.Settings.of(given) if given else None)
        code = bare_metal.code_of(given) if given else bare_metal.build()
        contents = bare_metal.assemble(code, board, locks)
        name, folder = f"{board.name}-{_EMBASSY}", bare_metal.OUTPUT
        if locks != board.is_dongle:
            name += "-locked" if locks else "-open"
        tools.say(_LOCKED[board.is_dongle] if locks else _OPEN)
    else:
        contents, folder = image.assemble(build.build(), kernel), build.OUTPUT
        tools.say("warning: the Tock image cannot lock the debug port, which gives away the store")
        name = board.name if contents.start < APPS_START else f"{board.name}-application"
    return contents, contents.save(board, arguments.output or folder, name)


def _flash(arguments: argparse.Namespace) -> None:
    board = arguments.board
    if arguments.attestation and arguments.no_wait:
        raise DeployError("--attestation contradicts --no-wait and --no-attestation")
    installer = Installer(board, arguments.programmer, arguments.device, arguments.dry_run)
    if arguments.image and arguments.runtime != _EMBASSY:
        raise DeployError(f"flash takes --image for --runtime {_EMBASSY} only")
    installer.check_tools(*(() if arguments.image else ("cargo", "rustc")))
    if _lacks_kernel(arguments):
        problem = (
            "a dongle's bootloader replaces the kernel too, so name OpenSK's "
            f"{board.opensk_name}.bin with --kernel. docs/firmware-tock.md says how to build it. "
            "Or leave out --runtime tock, and need no kernel"
        )
        if not arguments.dry_run:
            raise DeployError(problem)
        tools.say(f"warning: {problem}")
    attestation = Attestation.load(*arguments.attestation) if arguments.attestation else None
    built = _build_image(arguments)
    waits = not (arguments.dry_run or arguments.no_wait)
    # A dongle is in its bootloader now, so any key on USB is another one.
    others = plugged_in() if waits and board.is_dongle else []
    installer.install(*built)
    if arguments.dry_run and attestation:
        tools.say("Would then install the attestation key, if the board has none")
    if not waits:
        return
    tools.say("Waiting for the key on USB. If that takes over ten seconds, plug it in again")
    with closing(open_key(None, _SECONDS_TO_BOOT, others)) as device:
        print("Installed. The key is on USB.")
        if attestation:
            _install_attestation(attestation, device)


def _provision(arguments: argparse.Namespace) -> None:
    attestation = Attestation.load(*arguments.attestation)
    with closing(open_key(arguments.socket)) as device:
        _install_attestation(attestation, device)


def _install_attestation(attestation: Attestation, device: CtapDevice) -> None:
    is_new = attestation.install(Ctap2(device), Stopwatch().on_keepalive)
    print("Installed an attestation key." if is_new else "The key keeps its attestation key.")


def _check(arguments: argparse.Namespace) -> None:
    if arguments.socket:
        tools.say("An emulator's times here are this computer's. `measure` models a board's")
    with closing(open_key(arguments.socket)) as device:
        check(Ctap2(device))


def _emulate(arguments: argparse.Namespace) -> None:
    firmware = _firmware(arguments)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with ExitStack() as stack:
        flash = stack.enter_context(closing(Flash(arguments.store)))
        port = stack.enter_context(closing(Port(arguments.socket)))
        board: Kernel | Chip
        if isinstance(firmware, Application):
            board = Kernel(firmware, flash)
        else:
            board = Chip(stack.enter_context(closing(Renode())), firmware, flash)
            board.set_cryptocell(CryptoCell[(arguments.cryptocell or "working").upper()])
            board.start()
        print(f"ready on {arguments.socket}", flush=True)
        port.serve(board)


def _measure(arguments: argparse.Namespace) -> None:
    if arguments.image and arguments.profile:
        raise DeployError("--profile needs the symbols of a build, and so no --image")
    firmware = _firmware(arguments)
    if isinstance(firmware, Application):
        measure.report(firmware, arguments.only, arguments.profile)
    else:
        measure.report_bare_metal(firmware, arguments.only, arguments.profile)


def _firmware(arguments: argparse.Namespace) -> Application | image.Image:
    file = arguments.image
    if arguments.runtime == _TOCK:
        if file and file.suffix.lower() in (".hex", ".uf2"):
            raise DeployError(f"--runtime tock runs a .tbf. Is {file} for --runtime embassy?")
        return Application.parse(file.read_bytes()) if file else build.build()
    if file and file.suffix.lower() == ".tbf":
        raise DeployError(f"{file} is a Tock application: add --runtime tock")
    contents = (
        image.Image.read(file) if file else bare_metal.assemble(bare_metal.build(), BOARDS[0])
    )
    bare_metal.Settings.of(contents)
    return contents
