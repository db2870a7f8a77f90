import FoundationEssentials

/// Turns a successful response into a value. A request takes one as `returning:`.
///
///     Request<[Todo]>("todos", returning: .json(at: "data.items"))
///     Request("todos", returning: Parser { $0.headers["X-Total"] })
public struct Parser<Value: Sendable>: Sendable {
    /// What to ask for with `Accept`, if the request does not say.
    let accepts: @Sendable (Coding) -> MediaType?
    let parse: @Sendable (Response<Data>, Coding) throws -> Value

    /// A parser that also converts the value.
    public func map<New>(_ transform: @escaping @Sendable (Value) throws -> New) -> Parser<New> {
        Parser<New>(accepts: accepts) { try transform(parse($0, $1)) }
    }
}

extension Parser {
    /// Makes a parser of your own. An error that it throws is reported as a decoding error.
    public init(_ parse: @escaping @Sendable (Response<Data>) throws -> Value) {
        self.init(accepts: { _ in nil }, parse: { response, _ in try parse(response) })
    }
}

extension Parser where Value: Decodable {
    /// Decodes the body in the format of the request's ``Coding``.
    public static var decoded: Self {
        Self(accepts: { $0.codec.mediaType }, parse: { try $1.codec.decode(Value.self, from: $0.value) })
    }

    /// Decodes the body as JSON.
    public static var json: Self {
        Self(accepts: { _ in .json }, parse: { try $1.json.decode(Value.self, from: $0.value) })
    }

    /// Picks a part of a JSON body, lets `transform` rewrite it, and decodes the result.
    ///
    /// The path is dotted, as in "data.items.0", or a JSON Pointer if it starts with a slash.
    public static func json(at path: String = "", transform: (@Sendable (JSON) throws -> JSON)? = nil) -> Self {
        Self(accepts: { _ in .json }) { response, coding in
            let whole = try JSON(parsing: response.value)
            let isPointer = path.isEmpty || path.hasPrefix("/")
            guard let part = isPointer ? whole.value(atPointer: path) : whole.value(at: path.fields(separatedBy: "."))
            else { throw InputError("\(path) is missing") }
            do {
                return try coding.json.decode(Value.self, from: (transform?(part) ?? part).encoded())
            } catch let error as DecodingError {
                throw InputError(error.summary(under: path))
            }
        }
    }

    /// The default parser: `Data` and `String` take the body as it is, and any other type is decoded.
    static var automatic: Self {
        guard Value.self == Data.self || Value.self == String.self else { return decoded }
        return Parser<Data>.data as? Self ?? Parser<String>.text as? Self ?? decoded
    }
}

extension Parser<Data> {
    /// The body's bytes.
    public static let data = Self { $0.value }
}

extension Parser<String> {
    /// The body as text: UTF-8, UTF-16 with a byte order mark, or Latin-1 if `Content-Type` says so.
    public static let text = Self { response in
        let charset = response.headers[.contentType]?.parameter("charset")?.lowercased()
        if charset == "iso-8859-1" || charset == "latin1" {
            return String(String.UnicodeScalarView(response.value.map(Unicode.Scalar.init)))
        }
        guard let text = try? TextDecoder.text(of: response.value) else { throw InputError("it is not UTF-8 text") }
        return text
    }
}

extension Parser where Value: LosslessStringConvertible {
    /// A body that is one number, truth value or word, with or without JSON's quotes.
    public static var scalar: Self {
        Parser<String>.text.map { text in
            guard let value = Value((try? JSON(parsing: text))?.string ?? text.trimmed) else {
                throw InputError("it is not one such value")
            }
            return value
        }
    }
}

extension Parser<Void> {
    /// Ignores the body.
    public static let empty = Self { _ in }
}

extension Parser<[String: JSON]> {
    /// The members of a JSON object.
    public static let dictionary = Parser<JSON>.json.map { json in
        guard let members = json.object else { throw InputError("it is not a JSON object") }
        return members
    }
}

extension RequestError {
    private static let shownBytes = 200

    /// A decoding error that names the key path and quotes the start of the body, which is often an error page.
    init(decoding type: Any.Type, from response: Response<Data>, failedWith error: any Error) {
        let cause = (error as? DecodingError)?.summary(under: "") ?? "\(error)"
        let start = String(decoding: response.value.prefix(Self.shownBytes), as: UTF8.self)
        let body = start.isEmpty ? "is empty" : "starts: \(start)\(response.value.count > Self.shownBytes ? "..." : "")"
        self.init(
            .decoding, "cannot read the response as \(type): \(cause); the body \(body)".printable,
            mayHaveBeenSent: true)
        self.response = response.raw
        serverError = error as? any ServerError
    }
}

extension DecodingError {
    /// The fault and its key path, such as "data[2].title is missing".
    func summary(under root: String) -> String {
        func place(_ keys: [any CodingKey]) -> String { keys.keyPath(under: root) }
        switch self {
        case .keyNotFound(let key, let context): return "\(place(context.codingPath + [key])) is missing"
        case .valueNotFound(let type, let context): return "\(place(context.codingPath)) is null, but must be \(type)"
        case .typeMismatch(_, let context), .dataCorrupted(let context):
            // The underlying error is preferred: for a number that overflows, the other says only "not valid JSON".
            let text = context.underlyingError.map { "\($0)" } ?? context.debugDescription
            let reason = text.hasSuffix(".") ? text.dropLast() : text[...]
            return "at \(place(context.codingPath)): \(reason.prefix(300))"
        @unknown default: return "\(self)"
        }
    }
}

extension [any CodingKey] {
    func keyPath(under root: String = "") -> String {
        let path = reduce(root) { path, key in
            key.intValue.map { "\(path)[\($0)]" } ?? (path.isEmpty ? "" : path + ".") + key.stringValue
        }
        return path.isEmpty ? "the top level" : path
    }
}
