import FoundationEssentials

/// The statuses that count as success. The default is 200 to 299.
public struct Expect: RequestPart {
    /// The settings that this part applies.
    public let parts: Parts

    /// Accepts only these statuses.
    public init(_ statuses: Int...) { parts = .change { $0.checks.expects = { statuses.contains($0) } } }

    /// Accepts only this range.
    public init(_ range: some RangeExpression<Int> & Sendable) {
        parts = .change { $0.checks.expects = { range.contains($0) } }
    }
}

/// A check of a response whose status was expected. Every check runs, the client's first.
public struct Validate: RequestPart {
    /// The settings that this part applies.
    public let parts: Parts

    /// Refuses the response if `check` throws. A ``ServerError`` that it throws becomes the `serverError`.
    public init(_ check: @escaping @Sendable (Response<Data>) throws -> Void) {
        parts = .change { $0.checks.validations.append(check) }
    }
}

/// How to read the body of a refused response into the error's `serverError`.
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
}

/// Decides whether a response is a success, and describes it if it is not.
struct ResponseChecks: Sendable {
    var expects: @Sendable (Int) -> Bool = { (200..<300).contains($0) }
    var validations: [@Sendable (Response<Data>) throws -> Void] = []
    var readError: (@Sendable (Response<Data>, Coding) throws -> any ServerError)?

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
