import FoundationEssentials
import NetQueueCore
import NetQueueWire

/// A shell command with which curl sends what a job would.
struct JobAsCurl {
    /// A larger body is piped in from the daemon.
    static let inlineLimit = 16 << 10

    let job: JobView
    /// The body, if it is within the limit.
    let body: Data?
    /// The socket that was named on the command line, if one was.
    let socket: String?

    var isMasked: Bool { job.url.contains(Header.mask) || headers.contains { $0.value == Header.mask } }

    var text: String {
        let feeder = "netqueue \(socket.map { "--socket \($0.shellWord) " } ?? "")show --body \(job.id)"
        let source: CurlCommand.Body = body == nil && job.bodySize > 0 ? .input(from: feeder) : .bytes(body ?? Data())
        return CurlCommand(HTTPMethod(rawValue: job.method), job.url, headers: headers, body: source).text(
            wrapped: true)
    }

    private var headers: [Header] {
        (job.headers ?? []).map { Header(Header.Name($0.first ?? ""), $0.dropFirst().joined()) }
            .filter { $0.name != .idempotencyKey } + [Header(.idempotencyKey, job.key)]
    }
}
