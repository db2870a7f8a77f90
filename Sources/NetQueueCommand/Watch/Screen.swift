import Glibc
import NetQueueSystem
import Synchronization

/// Puts the terminal in full-screen mode for the live view, draws frames, and reads keys on a thread of its own.
///
/// The terminal is restored by ``close()``, and by any signal that stops or ends the process.
@MainActor
final class Screen {
    enum Event: Sendable {
        case key(KeyPress)
        /// The terminal was resized, or the process was suspended and another program has drawn on it.
        case needsRedraw
        case closed
    }

    private var shown: [TextLine] = []

    init(onEvent: @escaping @Sendable (Event) -> Void) throws {
        try systemCall("read the terminal's settings") { tcgetattr(STDIN_FILENO, &Terminal.original) }
        var ends: [Int32] = [-1, -1]
        try systemCall("create a pipe") { pipe(&ends) }
        Terminal.wakePipe = ends[1]
        try startThread(named: "netqueue-keys") { [wakePipe = ends[0]] in Self.readEvents(wakePipe: wakePipe, onEvent) }
        Terminal.handleSignals()
        Terminal.enterFullScreen()
    }

    func close() { Terminal.restore() }

    /// Makes the next frame redraw every row.
    func invalidate() { shown = [] }

    /// Sends only the rows that changed, which matters over a slow link.
    func draw(_ frame: [TextLine]) throws {
        let output = Output.standard
        let changes = frame.enumerated().filter { $0 >= shown.count || shown[$0] != $1 }
        try output.write(
            changes.map { "\u{1B}[\($0 + 1);1H\u{1B}[2K" + $1.rendered(for: output.capabilities) }.joined())
        shown = frame
    }

    private nonisolated static func readEvents(wakePipe: Int32, _ onEvent: (Event) -> Void) {
        var buffer = [UInt8](repeating: 0, count: 1024)
        while true {
            var sources = [STDIN_FILENO, wakePipe].map { pollfd(fd: $0, events: Int16(POLLIN), revents: 0) }
            guard poll(&sources, 2, -1) > 0 else { continue }
            if sources[1].revents != 0, read(wakePipe, &buffer, buffer.count) > 0 { onEvent(.needsRedraw) }
            guard sources[0].revents != 0 else { continue }
            let length = read(STDIN_FILENO, &buffer, buffer.count)
            // A read also fails between losing the foreground and being stopped, which must not close the view.
            guard length > 0 || (length < 0 && tcgetpgrp(STDIN_FILENO) > 0) else { return onEvent(.closed) }
            for key in KeyPress.keys(in: Array(buffer.prefix(max(0, length)))) { onEvent(.key(key)) }
        }
    }
}

/// Sets and restores the terminal's modes. Signal handlers call it, so it allocates nothing, and its variables are set
/// once, before any handler is installed.
private enum Terminal {
    nonisolated(unsafe) static var original = termios()
    /// The write end of a pipe through which signal handlers wake the input thread.
    nonisolated(unsafe) static var wakePipe: Int32 = -1
    static let wasContinued = Atomic(false)

    /// Switches to the alternate screen, hides the cursor, and turns off wrapping, echo and line buffering.
    static func enterFullScreen() {
        var raw = original
        raw.c_lflag &= ~tcflag_t(ICANON | ECHO)
        raw.c_cc.5 = 0  // VTIME
        raw.c_cc.6 = 1  // VMIN
        tcsetattr(STDIN_FILENO, TCSANOW, &raw)
        emit("\u{1B}[?1049h\u{1B}[?25l\u{1B}[?7l")
    }

    static func restore() {
        emit("\u{1B}[m\u{1B}[?7h\u{1B}[?25h\u{1B}[?1049l")
        var settings = original
        tcsetattr(STDIN_FILENO, TCSANOW, &settings)
    }

    static func handleSignals() {
        for fatal in [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGABRT, SIGILL, SIGTRAP, SIGSEGV, SIGBUS] {
            signal(fatal) { number in
                Terminal.restore()
                signal(number, SIG_DFL)
                raise(number)
            }
        }
        signal(SIGTSTP) { _ in
            Terminal.wasContinued.store(false, ordering: .relaxed)
            Terminal.restore()
            // Under a script the shell may own the terminal already. Then restoring it has stopped the process.
            if !Terminal.wasContinued.load(ordering: .relaxed) { raise(SIGSTOP) }
            Terminal.enterFullScreen()
            Terminal.emit("!", to: Terminal.wakePipe)
        }
        signal(SIGCONT) { _ in Terminal.wasContinued.store(true, ordering: .relaxed) }
        signal(SIGWINCH) { _ in Terminal.emit("!", to: Terminal.wakePipe) }
    }

    private static func emit(_ text: StaticString, to descriptor: Int32 = STDOUT_FILENO) {
        _ = write(descriptor, text.utf8Start, text.utf8CodeUnitCount)
    }
}

/// A key that was pressed at a terminal.
enum KeyPress: Equatable, Sendable {
    case character(Character)
    case up, down, pageUp, pageDown, home, end, enter, tab, escape

    /// Parses one read's bytes. An unknown escape sequence is dropped whole, so its letters do not act as keys.
    static func keys(in bytes: [UInt8]) -> [KeyPress] {
        var keys: [KeyPress] = []
        var rest = bytes[...]
        while let byte = rest.popFirst() {
            switch byte {
            case 0x1B where rest.first == UInt8(ascii: "[") || rest.first == UInt8(ascii: "O"):
                // ECMA-48, section 5.4: parameters, and then one final byte.
                let parameters = rest.dropFirst().prefix { $0 < 0x40 }
                let sequence = rest.dropFirst().prefix(parameters.count + 1)
                rest = rest.dropFirst(1 + sequence.count)
                if let key = sequences[String(decoding: sequence, as: UTF8.self)] { keys.append(key) }
            case 0x1B: keys.append(.escape)
            case 10, 13: keys.append(.enter)
            case 9: keys.append(.tab)
            case 0x20..<0x7F: keys.append(.character(Character(Unicode.Scalar(byte))))
            default: break
            }
        }
        return keys
    }

    private static let sequences: [String: KeyPress] = [
        "A": .up, "B": .down, "5~": .pageUp, "6~": .pageDown, "H": .home, "1~": .home, "F": .end, "4~": .end,
    ]
}
