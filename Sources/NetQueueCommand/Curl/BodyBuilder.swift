import FoundationEssentials
import Glibc
import NetQueueCore
import NetQueueSystem

/// Joins bytes and files into a body that has a length and can be sent twice, in bounded memory.
///
/// A large file is read in place. Whatever else outgrows memory, such as a pipe, goes to a file without a name.
struct BodyBuilder {
    static let memoryLimit = 1 << 20

    private var finished: [RawBody] = []
    private var tail = Data()
    private var spool: (file: File, size: Int)?
    private var length = 0

    mutating func append(_ text: String) throws { try append(Data(text.utf8)) }

    mutating func append(_ data: Data) throws {
        try grow(by: data.count)
        tail += data
        guard tail.count > Self.memoryLimit else { return }
        let (file, start) = try spool ?? (Self.makeSpool(), 0)
        try file.write(tail)
        spool = (file, start + tail.count)
        finished.append(RawBody(file: file, range: start..<start + tail.count))
        tail = Data()
    }

    mutating func append(contentsOf input: Input) throws {
        guard let body = input.inPlace else {
            while let chunk = try input.nextChunk() { try append(chunk) }
            return
        }
        try grow(by: body.length ?? 0)
        finished += [RawBody(tail), body]
        tail = Data()
    }

    var body: RawBody {
        if finished.isEmpty { return RawBody(tail) }
        let pieces = finished + [RawBody(tail)]
        return RawBody(length: length) { JoinedStream(pieces) }
    }

    private mutating func grow(by count: Int) throws {
        guard count <= Limits.requestBody - length else {
            throw InputError("the body is over the limit of \(Limits.requestBody.asByteSize)")
        }
        length += count
    }

    /// /var/tmp comes before /tmp, which is often kept in memory.
    private static func makeSpool() throws -> File {
        let folders = [ProcessInfo.processInfo.environment["TMPDIR"], "/var/tmp"].compactMap { $0 }
        let folder = folders.first { access($0, W_OK) == 0 } ?? "/tmp"
        return try File.nameless(in: folder)
    }
}
