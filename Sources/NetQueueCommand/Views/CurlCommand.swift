import FoundationEssentials
import NetQueueCore
import NetQueueWire

/// A shell command with which curl sends what a job would.
struct CurlCommand {
    /// A larger body is piped in, since the kernel limits the length of an argument.
    static let inlineLimit = 16 << 10

    let job: JobView
    /// The body, if it is within the limit.
    let body: Data?
    /// The socket that was named on the command line, if one was.
    let socket: String?

    var isMasked: Bool { job.url.contains(Header.mask) || headers.contains { $0.value == Header.mask } }

    var text: String {
        var words = ["curl", job.method == "HEAD" ? "--head" : "-X \(job.method.shellWord)"]
        if job.url.contains(where: { "[]{}".contains($0) }) { words.append("--globoff") }
        if job.url.contains("/.") { words.append("--path-as-is") }
        var lines = [(words + [job.url.shellWord]).joined(separator: " ")]

        let own = headers.map { $0.value.isEmpty ? "\($0.name);" : "\($0.name): \($0.value)" }
        let added: [Header.Name] = [.accept, .userAgent] + (job.bodySize > 0 ? [.contentType] : [])
        let unwanted = added.filter { name in !headers.contains { $0.name == name } }.map { "\($0):" }
        lines += (own + unwanted).map { "-H " + $0.shellWord }

        var source = ""
        if let body, !body.contains(0) {
            lines.append("--data-raw " + body.shellWord)
        } else if job.bodySize > 0 {
            source = "netqueue \(socket.map { "--socket \($0.shellWord) " } ?? "")show --body \(job.id) | "
            lines.append("--data-binary @-")
        }
        return source + lines.joined(separator: " \\\n  ")
    }

    private var headers: [Header] {
        (job.headers ?? []).map { Header(Header.Name($0.first ?? ""), $0.dropFirst().joined()) }
            .filter { $0.name != .contentLength && $0.name != .idempotencyKey } + [Header(.idempotencyKey, job.key)]
    }
}
