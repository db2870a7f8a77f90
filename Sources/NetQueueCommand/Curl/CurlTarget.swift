import FoundationEssentials
import NetQueueCore
import NetQueueJobs

/// A target, with the changes that curl makes to a URL before it sends it.
struct CurlTarget {
    private var base: JobTarget.Base
    private var path: String
    private var query: String?
    /// The "user:password" that stood before the host, decoded.
    private(set) var login: Data?

    init(_ text: String, keepsDotSegments: Bool = false) throws {
        var text = text
        if let (scheme, rest) = text.cut(at: ":"), rest.hasPrefix("//") {
            let authority = rest.utf8.dropFirst(2).prefix { !"/?#".utf8.contains($0) }
            if let at = authority.lastIndex(of: UInt8(ascii: "@")) {
                let written = authority[..<at]
                login = Data(written.percentDecoded + (written.contains(UInt8(ascii: ":")) ? "" : ":").utf8)
                text = scheme + "://" + String(decoding: rest.utf8[at...].dropFirst(), as: UTF8.self)
            }
        }
        let target = try JobTarget(parsing: text)
        let parts = target.path.cut(at: "?")
        base = target.base
        query = parts?.after
        path = (parts?.before ?? target.path).utf8.map { byte in
            byte < 0x80 ? String(Unicode.Scalar(byte)) : "%" + [byte].hex
        }.joined()
        if !keepsDotSegments {
            // Only the path matters here. "/." keeps one that starts with two slashes from reading as a host.
            path = try RawURL("http://host/").resolving("/." + path).path
        }
    }

    var target: JobTarget { JobTarget(base: base, path: path + (query.map { "?" + $0 } ?? "")) }

    /// For -T: a path that ends in a slash gets the file's name.
    mutating func addFileName(of file: String) {
        guard path.hasSuffix("/"), file != "-", file != "." else { return }
        let name = file.utf8.split { $0 == UInt8(ascii: "/") || $0 == UInt8(ascii: "\\") }.last
        path = Self.lowercasingEscapes(path + (name?.percentEncoded() ?? ""))
    }

    /// For -G and --url-query.
    mutating func addToQuery(_ data: Data) throws {
        let kept = data.prefix { $0 != UInt8(ascii: "#") }
        if kept.isEmpty { return }
        let addition = String(validating: kept, as: UTF8.self) ?? kept.percentEncoded { $0 < 0x80 }
        let start = query.map { $0.isEmpty || $0.hasSuffix("&") ? $0 : $0 + "&" } ?? ""
        query = start + Self.lowercasingEscapes(addition)
        try RawURL.validate(target: target.path)
    }

    /// curl writes the escapes of whatever it adds to a URL in lower case.
    private static func lowercasingEscapes(_ text: String) -> String {
        var bytes = Array(text.utf8)
        for index in bytes.indices.dropLast(2) where bytes[index] == UInt8(ascii: "%") {
            let digits = index + 1...index + 2
            guard bytes[digits].allSatisfy({ $0.hexValue != nil }) else { continue }
            for digit in digits { bytes[digit] = bytes[digit].asciiLowercased }
        }
        return String(decoding: bytes, as: UTF8.self)
    }
}
