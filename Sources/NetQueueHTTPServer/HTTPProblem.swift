import FoundationEssentials
import NetQueueCore

/// A refusal or a failure, as RFC 9457 describes one. A handler may throw it, and the caller gets its ``response``.
package struct HTTPProblem: Error, Equatable, Encodable, CustomStringConvertible {
    package static let noSuchRoute = HTTPProblem(status: 404, detail: "there is no such route")

    package let status: Int
    /// The kind of problem, in a few words that do not vary.
    let title: String
    /// What went wrong this time, and what to do about it. It holds no secret.
    package let detail: String

    /// Makes a problem whose title is, by default, the name of its status.
    package init(status: Int, title: String? = nil, detail: String) {
        self.status = status
        self.title = title ?? ReasonPhrase.of(status)
        self.detail = detail
    }

    /// What to tell a caller whose handler threw `error`.
    package init(_ error: any Error) {
        switch error {
        case let problem as HTTPProblem: self = problem
        case let error as InputError: self.init(status: 400, detail: error.description)
        default: self.init(status: 500, detail: "\(error)")
        }
    }

    package var description: String { detail }

    package var response: RawResponse {
        let encoder = JSONEncoder()
        encoder.outputFormatting = [.sortedKeys, .withoutEscapingSlashes]
        // A number and two strings always encode.
        let json = (try? encoder.encode(self)) ?? Data()
        return RawResponse(
            status: status, headers: [.contentType: "application/problem+json"], body: RawBody(json + "\n".utf8))
    }
}

extension RawResponse {
    /// A 405 that lists the methods which a route takes.
    package static func methodNotAllowed(_ allowed: [HTTPMethod]) -> RawResponse {
        let names = allowed.map(\.rawValue).joined(separator: ", ")
        var response = HTTPProblem(status: 405, detail: "this route takes \(names)").response
        response.headers["Allow"] = names
        return response
    }
}
