// A path in a `String` may have had values pasted into it unescaped, so it is not accepted. These initialisers exist
// only so that the compiler says what to write instead.
extension Request {
    /// Not available: a path cannot be a `String`.
    @available(
        *, unavailable, message: "write the path as a literal, whose values are escaped, or RequestPath(raw: text)"
    )
    public init(
        _ method: HTTPMethod, _ path: String, returning parser: Parser<Value>,
        @RequestBuilder parts: () throws -> Parts = { Parts() }
    ) { fatalError() }

    /// Not available: a path cannot be a `String`.
    @available(
        *, unavailable, message: "write the path as a literal, whose values are escaped, or RequestPath(raw: text)"
    )
    public init(
        _ path: String, returning parser: Parser<Value>, @RequestBuilder parts: () throws -> Parts = { Parts() }
    ) { fatalError() }

    /// Not available: a path cannot be a `String`.
    @available(
        *, unavailable, message: "write the path as a literal, whose values are escaped, or RequestPath(raw: text)"
    )
    public init(_ method: HTTPMethod, _ path: String, @RequestBuilder parts: () throws -> Parts = { Parts() }) {
        fatalError()
    }

    /// Not available: a path cannot be a `String`.
    @available(
        *, unavailable, message: "write the path as a literal, whose values are escaped, or RequestPath(raw: text)"
    )
    public init(_ path: String, @RequestBuilder parts: () throws -> Parts = { Parts() }) { fatalError() }
}
