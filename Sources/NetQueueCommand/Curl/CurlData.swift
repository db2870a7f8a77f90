import FoundationEssentials
import Glibc
import NetQueueArguments
import NetQueueCore
import NetQueueSystem

/// Builds the request body from curl's -d, --data-binary, --data-raw, --data-urlencode and --json.
enum CurlData {
    static let options: [Option] = [.data, .dataASCII, .dataBinary, .dataRaw, .dataURLEncode, .jsonBody]

    /// Nil if none of those options is given.
    static func body(from arguments: Arguments) throws -> RawBody? {
        let pieces = arguments.given.filter { options.contains($0.option) }
        if pieces.isEmpty { return nil }
        var builder = BodyBuilder()
        for (index, (option, value)) in pieces.enumerated() {
            if index > 0, option != .jsonBody { try builder.append("&") }
            if option == .dataURLEncode {
                try appendEncoded(value, to: &builder)
            } else if option == .dataRaw || value.first != UInt8(ascii: "@") {
                try builder.append(value)
            } else if option == .data || option == .dataASCII {
                let input = try file(named: value.dropFirst())
                while let chunk = try input.nextChunk() {
                    try builder.append(Data([UInt8](chunk).filter { $0 != 10 && $0 != 13 && $0 != 0 }))
                }
            } else {
                try builder.append(contentsOf: file(named: value.dropFirst()))
            }
        }
        return builder.body
    }

    /// The text that one --url-query adds to the query.
    static func queryPart(_ value: Data) throws -> RawBody {
        if value.first == UInt8(ascii: "+") { return RawBody(Data(value.dropFirst())) }
        var builder = BodyBuilder()
        try appendEncoded(value, to: &builder)
        return builder.body
    }

    /// Takes "text", "=text", "name=text", "@file" and "name@file". The name is sent as it is.
    private static func appendEncoded(_ value: Data, to builder: inout BodyBuilder) throws {
        guard let mark = value.firstIndex(of: UInt8(ascii: "=")) ?? value.firstIndex(of: UInt8(ascii: "@")) else {
            return try builder.append(encoded(value))
        }
        var name = mark == value.startIndex ? Data() : value[..<mark] + Data("=".utf8)
        let rest = value[mark...].dropFirst()
        if value[mark] == UInt8(ascii: "=") { return try builder.append(name + encoded(rest)) }
        // With an empty file curl leaves out the name too.
        let input = try file(named: rest)
        while let chunk = try input.nextChunk() {
            try builder.append(name + encoded(chunk))
            name = Data()
        }
    }

    private static func encoded(_ data: Data) -> Data {
        let space = UInt8(ascii: " ")
        let text = [UInt8](data).percentEncoded { $0.isUnreserved || $0 == space }
        return Data(text.utf8.map { $0 == space ? UInt8(ascii: "+") : $0 })
    }

    private static func file(named name: Data) throws -> InputFile {
        try InputFile(String(decoding: name, as: UTF8.self))
    }
}

/// Concatenates bytes and files into a request body that has a known length and can be replayed, in bounded memory.
///
/// A large file is read in place. Other data past `memoryLimit`, such as a pipe's, is spooled to an unlinked file.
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
        let file = try spool?.file ?? Self.makeSpool()
        let start = spool?.size ?? 0
        try file.write(tail)
        spool = (file, start + tail.count)
        finished.append(RawBody(file: file, range: start..<start + tail.count))
        tail = Data()
    }

    mutating func append(contentsOf input: InputFile) throws {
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

    /// /var/tmp is preferred to /tmp, which is often a tmpfs and would use memory.
    private static func makeSpool() throws -> File {
        let folders = [ProcessInfo.processInfo.environment["TMPDIR"], "/var/tmp"].compactMap { $0 }
        let folder = folders.first { access($0, W_OK) == 0 } ?? "/tmp"
        return try File.anonymous(in: folder)
    }
}
