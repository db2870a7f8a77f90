import Glibc
import NetQueueCore
import NetQueueSystem
import Synchronization

/// The whole terminal, until ``close()``. Any signal that stops or ends the process hands it back first.
@MainActor
final class Screen {
    enum Event: Sendable {
        case key(Key)
        /// The size changed, or another program has had the terminal.
        case disturbed
        case closed
    }

    private var shown: [Line] = []

    init(onEvent: @escaping @Sendable (Event) -> Void) throws {
        try systemCall("read the terminal's settings") { tcgetattr(STDIN_FILENO, &Terminal.original) }
        var ends: [Int32] = [-1, -1]
        try systemCall("create a pipe") { pipe(&ends) }
        Terminal.alarm = ends[1]
        try startThread(named: "netqueue-keys") { [alarm = ends[0]] in Self.listen(alarm: alarm, onEvent) }
        Terminal.handleSignals()
        Terminal.take()
    }

    var size: (columns: Int, rows: Int) { Output.standard.size ?? (80, 24) }

    func close() { Terminal.giveBack() }

    /// Makes the next frame redraw every row.
    func forget() { shown = [] }

    /// Sends only the rows that changed, which matters over a slow link.
    func draw(_ frame: [Line]) throws {
        let output = Output.standard
        let changes = frame.enumerated().filter { $0 >= shown.count || shown[$0] != $1 }
        try output.write(changes.map { "\u{1B}[\($0 + 1);1H\u{1B}[2K" + $1.rendered(for: output.appearance) }.joined())
        shown = frame
    }

    private nonisolated static func listen(alarm: Int32, _ onEvent: (Event) -> Void) {
        var buffer = [UInt8](repeating: 0, count: 1024)
        while true {
            var sources = [STDIN_FILENO, alarm].map { pollfd(fd: $0, events: Int16(POLLIN), revents: 0) }
            guard poll(&sources, 2, -1) > 0 else { continue }
            if sources[1].revents != 0, read(alarm, &buffer, buffer.count) > 0 { onEvent(.disturbed) }
            guard sources[0].revents != 0 else { continue }
            let length = read(STDIN_FILENO, &buffer, buffer.count)
            // A read also fails in the moment between losing the foreground and being stopped.
            guard length > 0 || (length < 0 && tcgetpgrp(STDIN_FILENO) > 0) else { return onEvent(.closed) }
            for key in Key.keys(in: Array(buffer.prefix(max(0, length)))) { onEvent(.key(key)) }
        }
    }
}

/// What signal handlers share. It allocates nothing, and its variables are set once, before any handler is installed.
private enum Terminal {
    nonisolated(unsafe) static var original = termios()
    nonisolated(unsafe) static var alarm: Int32 = -1
    static let wasContinued = Atomic(false)

    /// The alternate screen, without a cursor or wrapping, and keys as they are pressed.
    static func take() {
        var raw = original
        raw.c_lflag &= ~tcflag_t(ICANON | ECHO)
        (raw.c_cc.5, raw.c_cc.6) = (0, 1)  // VTIME and VMIN
        tcsetattr(STDIN_FILENO, TCSANOW, &raw)
        emit("\u{1B}[?1049h\u{1B}[?25l\u{1B}[?7l")
    }

    static func giveBack() {
        emit("\u{1B}[m\u{1B}[?7h\u{1B}[?25h\u{1B}[?1049l")
        var settings = original
        tcsetattr(STDIN_FILENO, TCSANOW, &settings)
    }

    static func handleSignals() {
        for fatal in [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGABRT, SIGILL, SIGTRAP, SIGSEGV, SIGBUS] {
            signal(fatal) { number in
                Terminal.giveBack()
                signal(number, SIG_DFL)
                raise(number)
            }
        }
        signal(SIGTSTP) { _ in
            Terminal.wasContinued.store(false, ordering: .relaxed)
            Terminal.giveBack()
            // Under a script the shell may have the terminal already, and then giving it back is what stops us.
            if !Terminal.wasContinued.load(ordering: .relaxed) { raise(SIGSTOP) }
            Terminal.take()
            Terminal.emit("!", to: Terminal.alarm)
        }
        signal(SIGCONT) { _ in Terminal.wasContinued.store(true, ordering: .relaxed) }
        signal(SIGWINCH) { _ in Terminal.emit("!", to: Terminal.alarm) }
    }

    private static func emit(_ text: StaticString, to descriptor: Int32 = STDOUT_FILENO) {
        _ = write(descriptor, text.utf8Start, text.utf8CodeUnitCount)
    }
}
