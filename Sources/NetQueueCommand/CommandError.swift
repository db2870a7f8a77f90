import Glibc
import NetQueueArguments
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

/// An error as the user sees it: a message, an optional hint and an exit status. Every other error is converted to
/// this.
struct CommandError: Error, Equatable {
    let status: ExitStatus
    let message: String
    /// What to do next.
    var hint: String?

    init(_ status: ExitStatus, _ message: String, hint: String? = nil) {
        self.status = status
        self.message = message
        self.hint = hint
    }

    init(_ error: any Error) {
        switch error {
        case let failure as CommandError:
            self = failure
        case is OutputClosed:
            self.init(.done, "")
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
            self.init(Self.status(forRefusal: refusal.status), refusal.description)
        default:
            self.init(.failed, String(describing: error))
        }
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

    private static func status(forRefusal status: Int) -> ExitStatus {
        switch status {
        case 400, 409, 413, 414, 422, 431: .usage
        case 429, 502, 503, 504, 507: .tryLater
        default: .failed
        }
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
}

extension JobView {
    /// The error for a command that waited for this job. Nil if the job was delivered.
    var failure: CommandError? {
        let why = (reason.map { " (\($0.rawValue))" } ?? "") + (note.map { ": \($0)" } ?? "")
        return switch state {
        case .delivered: nil
        case .failed: CommandError(.failed, "job \(id) failed\(why)", hint: "See `netqueue show \(id)`.")
        case .cancelled: CommandError(.failed, "job \(id) was cancelled\(why)")
        case .waiting, .running, .held:
            CommandError(
                .tryLater, "job \(id) is still \(state)\(why)", hint: "It stays queued. See `netqueue wait \(id)`.")
        }
    }
}
