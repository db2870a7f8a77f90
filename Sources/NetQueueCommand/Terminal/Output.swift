import FoundationEssentials
import Glibc
import NetQueueCore
import NetQueueSystem

/// Whatever read the output has gone, as `head` does when it has enough.
struct OutputClosed: Error {}

/// Standard output, standard error or a file. Writing blocks, which is how a slow reader slows the command.
struct Output: Sendable {
    static let standard = Output(descriptor: STDOUT_FILENO, name: "standard output")
    static let error = Output(descriptor: STDERR_FILENO, name: "standard error")

    let isTerminal: Bool
    let appearance: Appearance
    private let descriptor: Int32
    private let name: String

    private init(descriptor: Int32, name: String) {
        self.descriptor = descriptor
        self.name = name
        isTerminal = isatty(descriptor) == 1
        appearance = Appearance(isTerminal: isTerminal, environment: ProcessInfo.processInfo.environment)
    }

    /// Runs `work` with the file that `-o` names, or with standard output. A file changes only if `work` succeeds.
    ///
    /// `isPrivate` is for secrets. A file that was there already becomes private too.
    @MainActor
    static func writing(to path: String?, isPrivate: Bool = false, _ work: (Output) async throws -> Void) async throws {
        guard let path, path != "-" else { return try await work(.standard) }
        try checkWritable(path)
        let replacement = try ReplacementFile(for: path, isPrivate: isPrivate)
        try await work(Output(descriptor: replacement.file.descriptor, name: path))
        try replacement.commit()
        // A file system without modes, such as FAT, is still a way to carry a backlog.
        var status = stat()
        if isPrivate, stat(path, &status) == 0, status.st_mode & S_IFMT == S_IFREG, status.st_mode & 0o077 != 0 {
            warn("cannot make \(path) private; others may read it")
        }
    }

    /// Throws if the file cannot be written, without touching it.
    static func checkWritable(_ path: String?) throws {
        guard let path, path != "-" else { return }
        var status = stat()
        let exists = stat(path, &status) == 0
        if exists, status.st_mode & S_IFMT == S_IFDIR { throw SystemError("write \(path)", code: EISDIR) }
        try systemCall("write \(path)") { access(exists || path.isEmpty ? path : Files.folder(of: path), W_OK) }
    }

    /// The terminal's size, if this is one.
    var size: (columns: Int, rows: Int)? {
        guard isTerminal else { return nil }
        var window = winsize()
        let isKnown = ioctl(descriptor, UInt(TIOCGWINSZ), &window) == 0 && window.ws_col > 0 && window.ws_row > 0
        return isKnown ? (Int(window.ws_col), Int(window.ws_row)) : (80, 24)
    }

    /// The columns that a view should fit.
    var width: Int { size?.columns ?? 80 }

    func print(_ line: Line) throws { try print([line]) }

    func print(_ lines: [Line]) throws {
        try write(lines.map { $0.rendered(for: appearance) + "\n" }.joined())
    }

    /// Prints a remark whose loss must not stop the command.
    func note(_ lines: Line...) { try? print(lines) }

    func write(_ text: String) throws { try write(Data(text.utf8)) }

    func write(_ data: Data) throws {
        var rest = data
        while !rest.isEmpty {
            let (count, code) = rest.withUnsafeBytes { (Glibc.write(descriptor, $0.baseAddress, $0.count), errno) }
            if count >= 0 {
                rest = rest.dropFirst(count)
            } else if code == EAGAIN {
                // Another program that shares the descriptor has made it non-blocking.
                var waiting = pollfd(fd: descriptor, events: Int16(POLLOUT), revents: 0)
                poll(&waiting, 1, -1)
            } else if code != EINTR {
                throw code == EPIPE ? OutputClosed() : SystemError("write \(name)", code: code)
            }
        }
    }

    /// Writes a body: byte for byte to a pipe or a file, and made safe for a terminal.
    @MainActor
    func write(body: RawBody, meter: Meter? = nil, onProgress: (_ written: Int) -> Void = { _ in }) async throws {
        var filter = isTerminal ? BodyFilter(isUnicode: appearance.isUnicode) : nil
        var written = 0
        defer { meter?.clear() }
        for try await chunk in body {
            try write(filter?.pass(chunk) ?? chunk)
            written += chunk.count
            onProgress(written)
            if !isTerminal { meter?.show(written, of: body.length) }
        }
        if let rest = filter?.finish() { try write(rest) }
    }

    /// Writes one JSON value and a newline.
    func write(json: Data) throws {
        let text = String(decoding: json.trimmed, as: UTF8.self)
        try write((isTerminal ? text.asSafeJSON(isUnicode: appearance.isUnicode) : text) + "\n")
    }
}
