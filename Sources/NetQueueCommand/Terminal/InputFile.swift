import FoundationEssentials
import Glibc
import NetQueueCore
import NetQueueSystem

/// A file that is named on the command line and read by a command. "-" is standard input.
struct InputFile: BodyStream {
    /// Nil for standard input, unless that is a large regular file.
    private let file: File?
    private let descriptor: Int32
    private let name: String
    /// The bytes left to read, if this is a large regular file that can be read in place.
    private let range: Range<Int>?

    init(_ path: String) throws {
        let named = path == "-" ? nil : try File(path)
        let descriptor = named?.descriptor ?? STDIN_FILENO
        self.descriptor = descriptor
        name = named?.path ?? "standard input"
        var status = stat()
        try systemCall("read \(path)") { fstat(descriptor, &status) }
        guard status.st_mode & S_IFMT != S_IFDIR else { throw SystemError("read \(name)", code: EISDIR) }
        // Files under /proc and /sys report wrong sizes, so only a large size is trusted.
        let isLarge = status.st_mode & S_IFMT == S_IFREG && status.st_size > BodyBuilder.memoryLimit
        file = named ?? (isLarge ? try? File("/proc/self/fd/0") : nil)
        let start = min(max(0, lseek(descriptor, 0, SEEK_CUR)), status.st_size)
        range = isLarge ? start..<status.st_size : nil
    }

    /// The file as a body that can be sent twice without being copied, if it is a large regular one.
    var inPlace: RawBody? {
        guard let file, let range else { return nil }
        return RawBody(file: file, range: range)
    }

    /// The file as a body that is read once, as it is sent.
    var streamed: RawBody { inPlace ?? RawBody(stream: self) }

    func read() async throws -> Data? { try await BlockingExecutor.files().run { try nextChunk() } }

    /// Blocks until data is available. Returns nil at the end of the file.
    func nextChunk() throws -> Data? {
        var buffer = [UInt8](repeating: 0, count: 64 << 10)
        while true {
            do {
                let count = try systemCall("read \(name)") { Glibc.read(descriptor, &buffer, buffer.count) }
                return count == 0 ? nil : Data(buffer.prefix(count))
            } catch {
                guard error.code == EAGAIN else { throw error }
                var waiting = pollfd(fd: descriptor, events: Int16(POLLIN), revents: 0)
                poll(&waiting, 1, -1)
            }
        }
    }

    /// Reads a small text file whole, with or without a byte order mark, in UTF-8 or UTF-16.
    func text() throws -> String {
        let limit = 4 << 20
        var whole = Data()
        while let chunk = try nextChunk() {
            whole += chunk
            guard whole.count <= limit else { throw InputError("\(name) is over the limit of \(limit.asByteSize)") }
        }
        do {
            return try TextDecoder.text(of: whole)
        } catch {
            throw InputError("\(name): \(error)")
        }
    }

    /// The non-blank lines of a small text file, trimmed, with their line numbers.
    func lines() throws -> [(number: Int, text: String)] {
        let lines = try text().split(omittingEmptySubsequences: false) { $0 == "\n" || $0 == "\r\n" || $0 == "\r" }
        return zip(1..., lines.map { String($0).trimmed }).filter { !$1.isEmpty }
    }

    static var isTerminal: Bool { isatty(STDIN_FILENO) == 1 }

    /// Prompts at the terminal with echo turned off.
    static func secret(prompt: String) -> String { getpass(prompt).map { String(cString: $0) } ?? "" }
}
