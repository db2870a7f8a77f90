import FoundationEssentials
import Glibc
import NetQueueCore
import NetQueueSystem

/// The reader closed the pipe (EPIPE), as `head` does when it has read enough.
struct OutputClosed: Error {}

/// Standard output, standard error or a file. Writes block, so a slow reader applies backpressure to the command.
struct Output: Sendable {
    static let standard = Output(descriptor: STDOUT_FILENO, name: "standard output")
    static let error = Output(descriptor: STDERR_FILENO, name: "standard error")

    let isTerminal: Bool
    let capabilities: OutputCapabilities
    private let descriptor: Int32
    private let name: String

    private init(descriptor: Int32, name: String) {
        self.descriptor = descriptor
        self.name = name
        isTerminal = isatty(descriptor) == 1
        capabilities = OutputCapabilities(isTerminal: isTerminal, environment: ProcessInfo.processInfo.environment)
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
        // Only a warning, because a file system without modes, such as FAT, is still useful for moving an export.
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

    func print(_ line: TextLine) throws { try print([line]) }

    func print(_ lines: [TextLine]) throws {
        try write(lines.map { $0.rendered(for: capabilities) + "\n" }.joined())
    }

    /// Prints a line and ignores write errors, because losing a notice must not stop the command.
    func note(_ line: TextLine) { try? print(line) }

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

    /// Writes a body: unchanged to a pipe or a file, and with control characters escaped to a terminal.
    @MainActor
    func write(body: RawBody, meter: ProgressMeter? = nil, onProgress: (_ written: Int) -> Void = { _ in }) async throws
    {
        var sanitizer = isTerminal ? BodySanitizer(isUnicode: capabilities.isUnicode) : nil
        var written = 0
        defer { meter?.clear() }
        for try await chunk in body {
            try write(sanitizer?.sanitize(chunk) ?? chunk)
            written += chunk.count
            onProgress(written)
            if !isTerminal { meter?.show(written, of: body.length) }
        }
        if let rest = sanitizer?.finish() { try write(rest) }
    }

    /// Writes text that may come from a server. On a terminal, control characters are escaped.
    func write(untrusted text: String) throws { try write(isTerminal ? text.printable : text) }

    /// Writes one JSON value and a newline.
    func write(json: Data) throws {
        let text = String(decoding: json.trimmed, as: UTF8.self)
        try write((isTerminal ? text.asSafeJSON(isUnicode: capabilities.isUnicode) : text) + "\n")
    }
}

/// What an ``Output`` can display, judged from whether it is a terminal and from the environment.
struct OutputCapabilities: Equatable {
    var hasColour = false
    var isUnicode = true
    /// Whether the cursor can be moved, as progress and the full-screen view need.
    var isInteractive = false

    /// Reverse video is not colour (no-color.org), and the live view needs it to show the selected job.
    func shows(_ style: TextStyle) -> Bool { style == .selected ? isInteractive : style != .plain && hasColour }
}

extension OutputCapabilities {
    init(isTerminal: Bool, environment: [String: String]) {
        func value(_ name: String) -> String? { environment[name].flatMap { $0.isEmpty ? nil : $0 } }
        let locale = value("LC_ALL") ?? value("LC_CTYPE") ?? value("LANG") ?? "C"
        let encoding = (locale.cut(at: ".")?.after ?? locale).fields(separatedBy: "@").first?.lowercased()
        isInteractive = isTerminal && value("TERM") != "dumb"
        hasColour = isInteractive && value("NO_COLOR") == nil
        isUnicode = encoding == "utf-8" || encoding == "utf8"
    }
}

/// Escapes the control characters in a body that is streamed to a terminal. Newlines and tabs are kept.
struct BodySanitizer {
    private let isUnicode: Bool
    /// Bytes held back until the next chunk, which may complete them: part of a UTF-8 sequence, or the CR of CR LF.
    private var pending: [UInt8] = []
    private var isAtLineStart = true

    init(isUnicode: Bool) { self.isUnicode = isUnicode }

    mutating func sanitize(_ chunk: Data) -> Data {
        let bytes = pending + chunk
        let lead = bytes.suffix(3).lastIndex { $0 & 0xC0 != 0x80 }
        let isUnfinished = lead.map { bytes[$0] == 13 || (~bytes[$0]).leadingZeroBitCount > bytes.count - $0 } ?? false
        let end = isUnfinished ? lead ?? bytes.count : bytes.count
        pending = Array(bytes[end...])
        return escaped(bytes[..<end])
    }

    /// Returns the bytes held back, and a final newline if needed, so that the shell's prompt starts on a new line.
    mutating func finish() -> Data {
        let rest = escaped(pending[...])
        return isAtLineStart ? rest : rest + Data("\n".utf8)
    }

    private mutating func escaped(_ bytes: ArraySlice<UInt8>) -> Data {
        if let last = bytes.last { isAtLineStart = last == 10 }
        let lines = String(decoding: bytes, as: UTF8.self).fields(separatedBy: "\n")
        let text = lines.enumerated().map { index, line in
            let endsInCRLF = index < lines.count - 1 && line.utf8.last == 13
            let content = endsInCRLF ? String(line.unicodeScalars.dropLast()) : line
            return content.fields(separatedBy: "\t").map(\.printable).joined(separator: "\t")
        }.joined(separator: "\n")
        return Data((isUnicode ? text : text.inASCII).utf8)
    }
}

extension String {
    /// Equivalent JSON in which control characters, and any that the terminal cannot display, are `\u` escapes.
    func asSafeJSON(isUnicode: Bool) -> String {
        unicodeScalars.map { scalar in
            let isSafe = scalar == "\n" || (!scalar.isControl && (isUnicode || scalar.isASCII))
            if isSafe { return String(scalar) }
            return scalar.utf16.map { "\\u" + String(Int($0) + 0x10000, radix: 16).dropFirst() }.joined()
        }.joined()
    }
}
