/// A result, together with what else the server said.
public struct Response<Value: Sendable>: Sendable, CustomStringConvertible {
    /// The body, as the request's parser read it.
    public let value: Value
    /// The URL that answered, after any redirects.
    public let url: RawURL
    let raw: RawResponse

    /// The status code.
    public var status: Int { raw.status }
    /// The header lines.
    public var headers: Headers { raw.headers }
    /// Whether the response came from the network or the cache, and if so, how.
    public var source: RawResponse.Source { raw.source }
    /// How long ago the server produced or confirmed the response, if it came from the cache.
    public var age: Duration? { raw.age }

    /// The status and the value, without the headers and the URL, which may hold secrets.
    public var description: String { "\(status) \(value)" }

    /// Where the `Link` header with this relation, such as "next", leads (RFC 8288).
    public func link(_ relation: String) -> RequestPath? {
        for link in headers[Header.Name("Link")]?.fields(separatedBy: "<") ?? [] {
            guard let (target, rest) = link.cut(at: ">") else { continue }
            let relations = rest.parameter("rel")?.fields(separatedBy: " ") ?? []
            guard relations.contains(where: { $0.equalsIgnoringCase(relation) }) else { continue }
            // A link that cannot be resolved fails when it is sent, instead of looking like the last page.
            return RequestPath(raw: (try? url.resolving(target).description) ?? target)
        }
        return nil
    }

    func with<New>(value: New) -> Response<New> { Response<New>(value: value, url: url, raw: raw) }
}

extension Response {
    /// Makes a response, as for a test or a preview. Without a `url` it has `http://localhost/`.
    public init(
        value: Value, status: Int = 200, headers: Headers = Headers(), url: RawURL? = nil,
        source: RawResponse.Source = .network, age: Duration? = nil
    ) {
        var raw = RawResponse(status: status, headers: headers)
        raw.source = source
        raw.age = age
        let url = url ?? RawURL(origin: Origin(isSecure: false, host: "localhost"), target: "/")
        self.init(value: value, url: url, raw: raw)
    }
}

extension String {
    /// The value of a header's parameter, as in `; charset="utf-8"` (RFC 9110, section 5.6.6).
    func parameter(_ name: String) -> String? {
        for field in fields(separatedBy: ";") {
            guard let (key, value) = field.cut(at: "="), key.trimmed.equalsIgnoringCase(name) else { continue }
            return value.cut(at: "\"")?.after.cut(at: "\"")?.before ?? (value.cut(at: ",")?.before ?? value).trimmed
        }
        return nil
    }
}
