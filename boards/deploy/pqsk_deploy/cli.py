"""The command line of `deploy.py`."""

import argparse
import signal
import sys
from contextlib import ExitStack, closing
from pathlib import Path

from fido2.ctap import CtapError
from fido2.ctap2 import Ctap2

from . import DeployError, bare_metal, build, image, measure, tools
from .attestation import Attestation
from .check import Stopwatch, check
from .device import open_key
from .emulator.flash import Flash
from .emulator.kernel import Kernel
from .emulator.port import Port
from .emulator.renode.chip import Chip, CryptoCell
from .emulator.renode.link import Renode
from .install import PROGRAMMERS, Installer
from .layout import APPS_START, BOARDS, Board, Loader
from .tbf import Application

_SECONDS_TO_BOOT = 60
_TOCK, _EMBASSY = "tock", "embassy"
# The options that only one runtime has.
_OWN_OPTIONS = {"kernel": _TOCK, "lock_debug_port": _EMBASSY, "cryptocell": _EMBASSY}


def main() -> int:
    arguments = _parser().parse_args()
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
        default=_TOCK,
        help="embassy needs no kernel, and is the one to choose (default: tock)",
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
        action="store_true",
        help="shut out debug probes; only erasing the whole chip, credentials and all, undoes it",
    )
    board.set_defaults(image=None)
    board.add_argument("--dry-run", action="store_true", help="build, but touch no board")
    batch = argparse.ArgumentParser(add_help=False)
    batch.add_argument(
        "--attestation",
        nargs=2,
        type=_path,
        metavar=("KEY", "CERTIFICATE"),
        help="a batch's P-256 key and certificate (default: a new, self-signed key)",
    )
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
        ("flash", _flash, [board, batch], "build and install it, keeping all credentials"),
        ("provision", _provision, [key, batch], "install an attestation key, as flash does"),
        ("check", _check, [key], "verify and time a board's signatures"),
        ("emulate", _emulate, [prebuilt], "run the image on an emulated board that touches itself"),
        ("measure", _measure, [prebuilt], "print the modelled times and the use of RAM"),
    ):
        commands[name] = subparsers.add_parser(
            name, parents=parents, help=summary, description=summary
        )
        commands[name].set_defaults(run=run)

    flash = commands["flash"].add_argument
    flash("--programmer", choices=PROGRAMMERS, default="jlink", help="the DK's (default: jlink)")
    flash("--device", type=_path, metavar="PATH", help="a dongle's serial port or drive")
    flash("--image", type=_path, metavar="FILE", help="a bare-metal .hex or .uf2; do not build")
    flash("--no-attestation", action="store_true", help="install no attestation key")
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
    is_dongle = arguments.board.loader is not Loader.PROBE
    return arguments.runtime == _TOCK and is_dongle and not arguments.kernel


def _build_image(arguments: argparse.Namespace) -> tuple[image.Image, Path]:
    board = arguments.board
    kernel = image.read_kernel(arguments.kernel, board) if arguments.kernel else None
    tools.say(f"Building for {board.name}")
    if arguments.runtime == _EMBASSY:
        if arguments.image:
            contents = image.Image.read(arguments.image)
            arguments.lock_debug_port |= bare_metal.Settings.of(contents).locks_debug_port
        code = contents.content if arguments.image else bare_metal.build()
        contents = bare_metal.assemble(code, board, arguments.lock_debug_port)
        name, folder = f"{board.name}-{_EMBASSY}", bare_metal.OUTPUT
        if arguments.lock_debug_port:
            name += "-locked"
            tools.say(
                "warning: this image locks the debug port. Opening it again, as each update of a "
                "DK must, erases every credential"
            )
    else:
        contents, folder = image.assemble(build.build(), kernel), build.OUTPUT
        name = board.name if contents.start < APPS_START else f"{board.name}-application"
    return contents, contents.save(board, arguments.output or folder, name)


def _flash(arguments: argparse.Namespace) -> None:
    board = arguments.board
    if arguments.attestation and arguments.no_attestation:
        raise DeployError("--attestation and --no-attestation contradict each other")
    installer = Installer(board, arguments.programmer, arguments.device, arguments.dry_run)
    if arguments.image and arguments.runtime != _EMBASSY:
        raise DeployError(f"flash takes --image for --runtime {_EMBASSY} only")
    installer.check_tools(*(() if arguments.image else ("cargo", "rustc")))
    if _lacks_kernel(arguments):
        problem = (
            "a dongle's bootloader replaces the kernel too, so name OpenSK's "
            f"{board.opensk_name}.bin with --kernel. docs/firmware-tock.md says how to build it. "
            "Or use --runtime embassy, which needs no kernel"
        )
        if not arguments.dry_run:
            raise DeployError(problem)
        tools.say(f"warning: {problem}")
    attestation = _attestation(arguments)
    installer.install(*_build_image(arguments))
    if arguments.no_attestation:
        return
    if arguments.dry_run:
        tools.say("Would then install an attestation key, if the board has none")
        return
    tools.say("Installed. Waiting for the key on USB; `deploy.py provision` repeats this step")
    _install_attestation(attestation, None, _SECONDS_TO_BOOT)


def _provision(arguments: argparse.Namespace) -> None:
    _install_attestation(_attestation(arguments), arguments.socket, 0)


def _attestation(arguments: argparse.Namespace) -> Attestation:
    files = arguments.attestation
    return Attestation.load(*files) if files else Attestation.generate()


def _install_attestation(attestation: Attestation, socket: Path | None, patience: float) -> None:
    with closing(open_key(socket, patience)) as device:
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
    contents = (
        image.Image.read(file) if file else bare_metal.assemble(bare_metal.build(), BOARDS[0])
    )
    bare_metal.Settings.of(contents)
    return contents
