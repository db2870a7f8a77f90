import FoundationEssentials
import NetQueueSystem

/// One field of a multipart form (RFC 7578).
///
///     Body.multipart([FormPart("title", "Receipt"), FormPart("scan", .file("scan.png", type: .png))])
public struct FormPart: Sendable {
    private let name: String
    private let body: Body
    private let filename: String?
    private let hasContentType: Bool

    /// Makes a field of plain text.
    public init(_ name: String, _ text: String) {
        self.name = name
        body = .text(text)
        filename = nil
        hasContentType = false
    }

    /// Makes a field of any body. A file goes under its own name unless `filename` gives another.
    public init(_ name: String, _ body: Body, filename: String? = nil) {
        self.name = name
        self.body = body
        self.filename = filename ?? body.filePath?.fields(separatedBy: "/").last
        hasContentType = true
    }

    fileprivate func pieces(boundary: String, context: Body.EncodingContext) async throws -> [RawBody] {
        let (content, type) = try await body.encode(Body.EncodingContext(coding: context.coding, headers: Headers()))
        try Header.contentType(type).validate()
        // The boundary derives from the idempotency key, so someone who guesses the key could inject fields.
        guard content.data?.firstRange(of: Data(boundary.utf8)) == nil else {
            throw InputError("the form field \(name.quoted) holds the form's boundary")
        }
        var head = "--\(boundary)\r\nContent-Disposition: form-data; name=\(Self.quote(name))"
        if let filename { head += "; filename=\(Self.quote(filename))" }
        if hasContentType { head += "\r\nContent-Type: \(type.rawValue)" }
        let pieces = [RawBody(Data((head + "\r\n\r\n").utf8)), content, RawBody(Data("\r\n".utf8))]
        for piece in pieces.compactMap(\.data) { try Placeholder.refuse(in: piece) }
        return pieces
    }

    /// Escapes as browsers do. A backslash is escaped too, because some servers let it hide the closing quote.
    private static func quote(_ text: String) -> String {
        let escaped = text.unicodeScalars.map { scalar in
            scalar.value < 0x20 || scalar == "\"" || scalar == "\\" ? scalar.utf8.percentEncoded() : String(scalar)
        }
        return "\"\(escaped.joined())\""
    }
}

extension Body {
    /// A multipart form. Its files and streams are read as they are sent.
    public static func multipart(_ fields: [FormPart]) -> Body {
        Body { context in
            // The boundary derives from the idempotency key: a repeat with that key is refused unless its bytes match.
            let seed = context.headers[.idempotencyKey].map { Digest(of: Data($0.utf8)).data } ?? SecureRandom.bytes(16)
            let boundary = "netqueue-" + seed.hex
            var pieces: [RawBody] = []
            for field in fields { pieces += try await field.pieces(boundary: boundary, context: context) }
            pieces.append(RawBody(Data("--\(boundary)--\r\n".utf8)))
            return (RawBody(joining: pieces), MediaType(rawValue: "multipart/form-data; boundary=\(boundary)"))
        }
    }
}

extension RawBody {
    fileprivate init(joining pieces: [RawBody]) {
        let lengths = pieces.compactMap(\.length)
        let length = lengths.count == pieces.count ? lengths.reduce(0, +) : nil
        if pieces.allSatisfy({ $0.data != nil }) {
            self.init(pieces.compactMap(\.data).reduce(into: Data()) { $0 += $1 })
        } else if pieces.allSatisfy(\.isReplayable) {
            self.init(length: length) { JoinedStream(pieces) }
        } else {
            self.init(stream: JoinedStream(pieces), length: length)
        }
    }
}
