import Glibc
import NetQueueCore
import NetQueueSystem
import NetQueueWire

/// How a command ends badly: what it says, and its exit status.
struct Failure: Error, Equatable {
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
        case let failure as Failure:
            self = failure
        case is OutputClosed:
            self.init(.done, "")
        case let error as UsageError:
            self.init(.usage, error.message, hint: "See `netqueue help\(error.command.map { " " + $0 } ?? "")`.")
        case let error as InputError:
            self.init(.usage, error.description)
        case let error as SystemError:
            self.init(error.isDiskFull ? .notNow : error.code == EIO ? .failed : .usage, error.description)
        case let error as DaemonUnreachable:
            self.init(.noDaemon, error.summary, hint: error.cure)
        case let error as SubmissionUnconfirmed:
            self.init(.noDaemon, error.description, hint: Self.resubmitting(key: error.key))
        case let refusal as DaemonRefusal:
            self.init(Self.status(forRefusal: refusal.status), refusal.description)
        default:
            self.init(.failed, String(describing: error))
        }
    }

    static func resubmitting(key: String) -> String {
        "Send it again with --key \(key.shellWord), which cannot make a second job."
    }

    /// Says it on standard error.
    func report() -> ExitStatus {
        if !message.isEmpty { Output.error.note("\("netqueue:", .bad) \(message)") }
        if let hint { Output.error.note(Line(hint)) }
        return status
    }

    private static func status(forRefusal status: Int) -> ExitStatus {
        switch status {
        case 400, 409, 413, 414, 422, 431: .usage
        case 429, 502, 503, 504, 507: .notNow
        default: .failed
        }
    }
}

/// Says on standard error that something is not as the user may think.
func warn(_ message: String) { Output.error.note("\("netqueue:", .warning) \(message)") }

/// Prints a result without letting a reader that has left change the exit status.
@MainActor
func toleratingClosedOutput(_ print: () async throws -> Void) async throws {
    do { try await print() } catch is OutputClosed {}
}
