import Glibc
import NetQueueCore
import NetQueueJobs
import NetQueueSystem
import NetQueueWire

/// The exit statuses of `netqueue`. 69 and 75 are EX_UNAVAILABLE and EX_TEMPFAIL of sysexits.h.
enum ExitStatus: Int32, CaseIterable {
    case done = 0
    case failed = 1
    case usage = 2
    case noDaemon = 69
    case tryLater = 75

    var meaning: String {
        switch self {
        case .done: "Done."
        case .failed:
            "The job failed or was cancelled, its response was cut, fetch got 4xx or 5xx, there is no such job, "
                + "or a check found a problem."
        case .usage: "Wrong usage or input. Nothing was stored."
        case .noDaemon: "No daemon answers on the socket."
        case .tryLater:
            "Not now: the queue is full, the wait timed out, the server is out of reach and nothing is cached, "
                + "or its response broke off."
        }
    }
}

/// An error as the user sees it: a message, a hint on what to do, and an exit status. All errors are converted to it.
struct CommandError: Error, Equatable {
    let status: ExitStatus
    /// Empty if the command has printed the cause already.
    let message: String
    var hint: String?

    init(_ status: ExitStatus, _ message: String = "", hint: String? = nil) {
        self.status = status
        self.message = message
        self.hint = hint
    }

    init(_ error: any Error) {
        switch error {
        case let failure as CommandError:
            self = failure
        case is OutputClosed:
            self.init(.done)
        case let error as UsageError:
            self.init(.usage, error.message, hint: "See `netqueue help\(error.command.map { " " + $0 } ?? "")`.")
        case let error as InputError:
            self.init(.usage, error.description)
        case let error as SystemError:
            self.init(error.isDiskFull ? .tryLater : error.code == EIO ? .failed : .usage, error.description)
        case let error as DaemonUnreachable:
            self.init(.noDaemon, error.summary, hint: error.cure)
        case let error as SubmissionUnconfirmed:
            self.init(.noDaemon, error.description, hint: Self.resubmitHint(key: error.key))
        case let refusal as DaemonRefusal:
            switch refusal.status {
            case 400, 409, 413, 414, 422, 431: self.init(.usage, refusal.description)
            case 429, 502, 503, 504, 507: self.init(.tryLater, refusal.description)
            default: self.init(.failed, refusal.description)
            }
        default:
            self.init(.failed, String(describing: error))
        }
    }

    /// An error after the job is stored. It names the job, so that a script does not submit it a second time.
    init(_ error: any Error, afterQueueing id: JobID) {
        let cause = CommandError(error)
        self.init(
            cause.status == .noDaemon ? .noDaemon : .failed, "job \(id) is queued, but \(cause.message)",
            hint: "Do not send it again. See `netqueue show \(id)`.")
    }

    /// An older daemon takes a new option or route for a mistake, so its refusal gets a hint that the releases differ.
    @MainActor
    init(_ error: any Error, from daemon: DaemonClient) async {
        self.init(error)
        guard let refusal = error as? DaemonRefusal, [400, 404].contains(refusal.status) else { return }
        let version = try? await withTimeLimit(.seconds(2), else: self) { try await daemon.status().value.version }
        guard let version, version != netqueueVersion else { return }
        hint = "The daemon is \(version), and this command is \(netqueueVersion). After an upgrade, restart the daemon."
    }

    static func resubmitHint(key: String) -> String {
        "Send it again with --key \(key.shellWord), which cannot make a second job."
    }

    /// Prints the message and the hint on standard error.
    func report() -> ExitStatus {
        if !message.isEmpty { Output.error.note("\("netqueue:", .bad) \(message)") }
        if let hint { Output.error.note(TextLine(hint)) }
        return status
    }
}

/// Prints a warning on standard error. It does not change the exit status.
func warn(_ message: String) { Output.error.note("\("netqueue:", .warning) \(message)") }

/// Runs `print` and ignores a closed pipe, so that `| head` does not hide the command's real exit status.
@MainActor
func ignoringClosedOutput(_ print: () async throws -> Void) async throws {
    do { try await print() } catch is OutputClosed {}
}

/// Runs `work`, and throws `failure` if it takes longer than `limit`. As with curl's -m, zero is no limit.
@MainActor
func withTimeLimit<Value: Sendable>(
    _ limit: Duration?, else failure: CommandError, _ work: @escaping @MainActor () async throws -> Value
) async throws -> Value {
    guard let limit, limit > .zero else { return try await work() }
    let task = Task { try await work() }
    let timer = Task.detached {
        try await Task.sleep(for: limit)
        task.cancel()
    }
    defer { timer.cancel() }
    do { return try await task.value } catch is CancellationError { throw failure }
}

extension JobID {
    /// Text that is not a valid id is reported as a job that does not exist.
    init(operand text: String) throws {
        guard let id = JobID(text.trimmed) else { throw CommandError(.failed, "there is no job \(text.quoted)") }
        self = id
    }
}

/// What the headers that the daemon adds to a response mean for a command.
extension RawResponse {
    /// Whether the daemon kept only the start of this response to a job.
    var isTruncated: Bool { headers.contains("Netqueue-Truncated") }

    /// The error for a truncated response that was to be printed. `subject` begins the message.
    func truncationError(_ subject: String, of id: JobID) -> CommandError {
        let kept = body.length ?? 0
        let place = kept >= Limits.storedResponse ? "at the limit of" : "short after"
        return CommandError(
            .failed, "\(subject) was cut \(place) \(kept.asByteSize), so none of it was written",
            hint: "`netqueue response \(id) --partial` prints what was kept.")
    }

    /// A warning if the daemon's `Cache-Status` entry, the last, has a negative ttl (RFC 9211, section 2.4).
    var staleWarning: String? {
        let parameters = headers["Cache-Status"]?.fields(separatedBy: ",").last?.fields(separatedBy: ";").map(\.trimmed)
        guard parameters?.contains(where: { $0.hasPrefix("ttl=-") }) == true else { return nil }
        let age = headers["Age"].flatMap { Int(digits: $0.utf8) }.map { ", \(Duration.seconds($0).roughText) old" }
        return "this is a stale copy from the cache\(age ?? "")"
    }
}
