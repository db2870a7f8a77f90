import NetQueueArguments
import NetQueueCore
import NetQueueJobs
import NetQueueWire

// What the commands that name jobs have in common.

extension JobID {
    /// Text that cannot be an id is simply a job that does not exist.
    init(operand text: String) throws {
        guard let id = JobID(text.trimmed) else { throw Failure(.failed, "there is no job \(text.quoted)") }
        self = id
    }
}

extension Arguments {
    func jobID() throws -> JobID { try JobID(operand: operands.first ?? "") }

    func filter() throws -> JobFilter {
        var filter = JobFilter()
        for (option, value) in given where option != .everything && Option.filters.contains(option) {
            // To the daemon an empty filter is none, so an unset shell variable would select every job.
            guard !value.trimmed.isEmpty else { throw InputError("\(option.flag) is empty") }
            try filter.set(option.name, to: String(decoding: value, as: UTF8.self))
        }
        return filter
    }

    /// Waits, showing on a terminal what the job is waiting for.
    func waitForEnd(of id: JobID, timeout: Duration?) async throws -> DaemonClient.Reply<JobView> {
        let meter = Meter("Waiting for \(id)", unless: hidesProgress)
        defer { meter?.clear() }
        return try await daemon.waitForEnd(
            of: id, timeout: timeout, justSubmitted: has(.wait), interval: .seconds(meter == nil ? 30 : 1)
        ) {
            meter?.show(Line($0.note ?? $0.state.rawValue))
        }
    }
}

extension RawResponse {
    /// Whether the daemon kept only the start of this response to a job.
    var isCut: Bool { headers.contains("Netqueue-Truncated") }

    /// How a command ends that was to print this response, which is cut. `subject` begins the sentence.
    func cutFailure(_ subject: String, of id: JobID) -> Failure {
        let kept = body.length ?? 0
        let place = kept >= Limits.storedResponse ? "at the limit of" : "short after"
        return Failure(
            .failed, "\(subject) was cut \(place) \(kept.asByteSize), so none of it was written",
            hint: "`netqueue response \(id) --partial` prints what was kept.")
    }
}

extension JobView {
    /// How a command that waited for this job ends, unless it was delivered.
    var failure: Failure? {
        let why = (reason.map { " (\($0.rawValue))" } ?? "") + (note.map { ": \($0)" } ?? "")
        return switch state {
        case .delivered: nil
        case .failed: Failure(.failed, "job \(id) failed\(why)", hint: "See `netqueue show \(id)`.")
        case .cancelled: Failure(.failed, "job \(id) was cancelled\(why)")
        case .waiting, .running, .held:
            Failure(.notNow, "job \(id) is still \(state)\(why)", hint: "It stays queued. See `netqueue wait \(id)`.")
        }
    }
}
