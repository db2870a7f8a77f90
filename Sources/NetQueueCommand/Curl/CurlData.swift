import FoundationEssentials
import NetQueueArguments
import NetQueueCore

/// The body that curl's -d, --data-binary, --data-raw, --data-urlencode and --json make together.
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

    /// What one --url-query adds.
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

    private static func file(named name: Data) throws -> Input { try Input(String(decoding: name, as: UTF8.self)) }
}
