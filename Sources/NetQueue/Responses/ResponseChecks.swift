import FoundationEssentials

/// The statuses that count as success. The default is 200 to 299.
public struct Expect: RequestPart {
    /// The settings that this part applies.
    public let parts: Parts

    /// Accepts only these statuses.
    public init(_ statuses: Int...) { self.init { statuses.contains($0) } }

    /// Accepts only this range.
    public init(_ range: some RangeExpression<Int> & Sendable) { self.init { range.contains($0) } }

    private init(accepting accepts: @escaping @Sendable (Int) -> Bool) {
        parts = .change { $0.checks.expected = accepts }
    }
}

/// A check of a response whose status was expected. Every check runs, the client's first.
///
/// It is code, so it cannot be stored with a job, and runs only when a ``Ticket`` reads its result. To have a queue
/// retry or fail a job by what its answer says, use an ``AnswerRule``.
public struct Validate: RequestPart {
    /// The settings that this part applies.
    public let parts: Parts

    /// Refuses the response if `check` throws. A ``ServerError`` that it throws becomes the `serverError`.
    public init(_ check: @escaping @Sendable (Response<Data>) throws -> Void) {
        parts = .change { $0.checks.validations.append(check) }
    }
}

/// How to read the body of a refused response into the error's `serverError`.
///
/// It is not stored with a job, and has no say in how one ends. An ``AnswerRule`` has.
public struct ErrorBody: RequestPart {
    /// The settings that this part applies.
    public let parts: Parts

    /// Decodes the body, or the part of it that ``Parser/json(at:transform:)`` would pick.
    public init<Failure: ServerError>(
        _ type: Failure.Type, at path: String = "", transform: (@Sendable (JSON) throws -> JSON)? = nil
    ) {
        let parser: Parser<Failure> =
            path.isEmpty && transform == nil ? .decoded : .json(at: path, transform: transform)
        parts = .change { $0.checks.readError = { try parser.parse($0, $1) } }
    }

    /// Reads the body, or a part of it, as any other type, such as `String` or an optional.
    ///
    /// A `String` is a JSON string's value, or else the whole text. An optional that is nil gives no `serverError`.
    @_disfavoredOverload
    public init<Failure: Decodable & Sendable>(
        _ type: Failure.Type, at path: String = "", transform: (@Sendable (JSON) throws -> JSON)? = nil
    ) {
        var parser: Parser<Failure> =
            path.isEmpty && transform == nil ? .decoded : .json(at: path, transform: transform)
        if path.isEmpty, transform == nil, type == String.self || type == String?.self {
            parser = Parser<String>.scalar.map { try ($0 as? Failure).orThrow(InputError("it is not text")) }
        }
        parts = .change { [parser] settings in
            settings.checks.readError = { response, coding in
                response.value.isEmpty ? nil : PlainServerError.wrapping(try parser.parse(response, coding))
            }
        }
    }
}

extension RequestError {
    /// The error in the response's body, as the type that ``ErrorBody`` named. Nil if there is none of that type.
    ///
    ///     if let refusal = error.serverError(as: TodoError.self) { show(refusal.field) }
    public func serverError<Failure>(as type: Failure.Type = Failure.self) -> Failure? {
        guard let serverError else { return nil }
        return serverError as? Failure ?? (serverError as? PlainServerError)?.value as? Failure
    }
}

/// Holds an error's body whose type is not a ``ServerError``.
private struct PlainServerError: ServerError, CustomStringConvertible {
    let value: any Sendable
    let message: String

    var description: String { message }

    /// The value as a server error, or nil if it is an optional that is nil.
    static func wrapping(_ value: some Sendable) -> (any ServerError)? {
        let mirror = Mirror(reflecting: value)
        guard let content = mirror.displayStyle == .optional ? mirror.children.first?.value : value else { return nil }
        return content as? any ServerError ?? PlainServerError(value: value, message: "\(content)")
    }
}

extension PlainServerError {
    init(from decoder: any Decoder) throws {
        let json = try JSON(from: decoder)
        self.init(value: json, message: json.description)
    }
}

/// Decides whether a response is a success, and describes it if it is not.
struct ResponseChecks: Sendable {
    /// Nil expects 200 to 299.
    var expected: (@Sendable (Int) -> Bool)?
    var validations: [@Sendable (Response<Data>) throws -> Void] = []
    var readError: (@Sendable (Response<Data>, Coding) throws -> (any ServerError)?)?

    var expectedBeyondSuccess: [Int] { expected.map { (300..<600).filter($0) } ?? [] }

    func expects(_ status: Int) -> Bool { expected?(status) ?? (200..<300).contains(status) }

    func run(on response: Response<Data>, coding: Coding) throws(RequestError) {
        guard expects(response.status) else { throw refusal(of: response, coding: coding) }
        do {
            for validate in validations { try validate(response) }
        } catch {
            throw refusal(of: response, coding: coding, cause: error)
        }
    }

    func refusal(of response: Response<Data>, coding: Coding, cause: (any Error)? = nil) -> RequestError {
        // A body that cannot be decoded, such as a proxy's error page, is ignored: the status is still reported.
        let serverError = cause as? any ServerError ?? (try? readError?(response, coding))
        let detail = serverError?.message.quoted ?? cause.map { "\($0)".printable }
        var error = RequestError(
            response.raw.needsLogin ? .loginNeeded : .unexpectedResponse,
            "the server answered \(response.status)" + (detail.map { ": \($0)" } ?? ""), mayHaveBeenSent: true)
        error.response = response.raw
        error.serverError = serverError
        return error
    }
}
