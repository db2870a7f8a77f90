internal import CMicroHTTPD
import FoundationEssentials
import NetQueueCore

/// An error response in the format of RFC 9457. A handler's task may throw it, and the client gets its ``response``.
package struct HTTPProblem: Error, Equatable, Encodable, CustomStringConvertible {
    package static let noSuchRoute = HTTPProblem(status: 404, detail: "there is no such route")

    package let status: Int
    let title: String
    /// What went wrong this time, and what to do about it. It holds no secret.
    package let detail: String

    package init(status: Int, detail: String) {
        self.status = status
        title = reasonPhrase(for: status)
        self.detail = detail
    }

    /// The problem for any error: 400 for bad input, and 500 for an error that is not known.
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

func reasonPhrase(for status: Int) -> String { String(cString: MHD_get_reason_phrase_for(UInt32(clamping: status))) }
