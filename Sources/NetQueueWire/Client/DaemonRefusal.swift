import NetQueueCore

/// The daemon said no (RFC 9457).
package struct DaemonRefusal: Error, Equatable, CustomStringConvertible {
    /// Holds the problem in the reply to a HEAD.
    package static let header: Header.Name = "Netqueue-Problem"

    package let status: Int
    /// The daemon's reason.
    package let description: String

    package init(status: Int, _ description: String) {
        self.status = status
        self.description = description
    }

    init(_ response: RawResponse) async throws {
        let json = response.headers.first { $0.name == Self.header }.map { RawBody($0.valueBytes) } ?? response.body
        let problem = (try? JSON(parsing: await json.collect(upTo: 1 << 20))) ?? .null
        try Task.checkCancellation()
        let reason = problem["detail"].string ?? problem["title"].string
        self.init(status: response.status, reason ?? "the daemon answered with status \(response.status)")
    }
}
