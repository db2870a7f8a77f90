import FoundationEssentials

/// The record of one request, from its start to its result, retries and redirects included.
///
/// Its fields hold everything. Its text hides query values and all but the harmless headers, unless asked.
public struct Trace: Sendable, CustomStringConvertible {
    private static let shownBytes = 4096

    /// The request as its parts built it, before middleware, cookies and credentials.
    public let request: RawRequest
    /// The last response, if there was one.
    public let response: RawResponse?
    /// Why the request failed, if it did.
    public let error: (any Error)?
    /// How long it all took.
    public let duration: Duration
    /// Whether this was an embedded queue's attempt at a job. If so, a refusal is a response and not an error.
    public let isQueued: Bool

    /// One line, such as `GET https://shop.example/todos?done=*** -> 200 in 12ms`.
    public var description: String { summary(revealingSecrets: false) }

    /// The line and the headers. With `revealingSecrets` nothing is hidden, and the bodies' starts are shown too.
    public func report(revealingSecrets: Bool = false) -> String {
        func lines(_ mark: String, _ headers: Headers, _ body: RawBody) -> [String] {
            var lines = headers.map { revealingSecrets ? $0 : $0.masked }.map { "\($0.name): \($0.value)" }
            if let data = body.data, !data.isEmpty {
                let start = String(decoding: data.prefix(Self.shownBytes), as: UTF8.self)
                lines.append("[\(data.count.asByteSize)]" + (revealingSecrets ? " \(start)" : ""))
            }
            return lines.map { "\(mark) \($0.printable)" }
        }
        let sent = lines(">", request.headers, request.body)
        let received = response.map { lines("<", $0.headers, $0.body) } ?? []
        return ([summary(revealingSecrets: revealingSecrets)] + sent + received).joined(separator: "\n")
    }

    private func summary(revealingSecrets: Bool) -> String {
        let url = revealingSecrets ? request.url.description : request.url.description.maskingQuery
        var outcome = response.map { [String($0.status)] } ?? []
        if let source = response?.source, source != .network { outcome.append(source == .stale ? "stale" : "cached") }
        if let error { outcome.append(Self.describe(error, revealingSecrets: revealingSecrets)) }
        return "\(request.method) \(url) -> \(outcome.joined(separator: ", ")) in \(duration.roughText)".printable
    }

    private static func describe(_ error: any Error, revealingSecrets: Bool) -> String {
        if error is CancellationError { return "cancelled" }
        guard let error = error as? RequestError else { return "\(error)" }
        // Where there was a response, the message can quote its body.
        return error.response == nil || revealingSecrets ? error.message : error.kind.description
    }
}
