import FoundationEssentials
import NetQueueCore
import NetQueueJobs
import NetQueueWire

// Jobs that only an operator can move.
extension Diagnosis {
    var deadLetterProblems: [Finding] {
        capped(survey.deadLetters.sorted { ($1.value, "\($0.key)") < ($0.value, "\($1.key)") }, finding)
    }

    func blockedLane(by job: QueuedJob) -> Finding {
        let lane = job.options.lane ?? ""
        let cause =
            job.state == .held
            ? "job \(job.id) is held" : "strict job \(job.id) failed; \(job.note ?? "no more is known")"
        let (cure, command) = Self.unblocking(job)
        var finding = Finding(
            "blocked_lane", "The lane \(lane.quoted) is blocked: \(cause).", cure, "netqueue " + command)
        (finding.lane, finding.since) = (lane, job.endedAt.map(clock.date))
        return finding
    }

    /// A retry is offered only where it would be allowed, and safe.
    private static func unblocking(_ job: QueuedJob) -> (cure: String, command: String) {
        if job.state == .held { return ("To let it go", "release \(job.id)") }
        if job.isSuperseded { return ("A newer job has replaced it. To skip it", "cancel \(job.id)") }
        if job.reason == .damaged { return ("It cannot be sent. To skip it", "cancel \(job.id)") }
        if job.reason == .uncertain || (job.reason == .rejected && mayHaveActed(job.history.last?.status)) {
            return ("Ask the server whether it acted, and then cancel or retry that job. To see it", "show \(job.id)")
        }
        if job.waits.contains(.parent), let parent = job.options.after {
            return ("Cancel that job to skip it, or retry the one that it follows. To see that", "show \(parent)")
        }
        return ("Cancel that job to skip it, or mend the cause and", "retry \(job.id)")
    }

    /// Whether a rejection leaves it open that the work was done, as the 303 after a form does. The only 5xx that
    /// reject say that the server cannot do what was asked.
    private static func mayHaveActed(_ status: Int?) -> Bool {
        status.map { $0 < 500 && AttemptEvidence.answer(status: $0).mayHaveActed } ?? false
    }

    private func finding(_ letters: Survey.DeadLetters, _ count: Int) -> Finding {
        let destination = letters.base.name
        var selection = "--state failed --destination \(destination.shellWord) --reason \(letters.reason)"
        if survey.deadLetters.keys.count(where: { $0.base == letters.base && $0.reason == letters.reason }) > 1 {
            selection += " --status \(letters.status.map(String.init) ?? "none")"
        }
        let (cure, verb) =
            switch letters.reason {
            case .uncertain: ("The server may have acted on them. Ask it before you retry any; to see them", "list")
            case .rejected where Self.mayHaveActed(letters.status) && letters.status ?? 0 >= 300:
                (
                    "The server may have acted on them, so a retry could do the work twice. If this is how it "
                        + "answers a success, add the status to success_on in \(configurationFile), or write an answer "
                        + "rule that says so. To see them", "list"
                )
            case .exhausted where letters.status ?? 0 >= 500:
                (
                    "A server that stores an error under a job's key repeats it until the retry has --new-key. "
                        + "See why with netqueue list and show. Remove them, or mend the cause and", "retry"
                )
            case .damaged:
                ("They cannot be sent. Send them again from their source, and remove these; to see them", "list")
            case .dependency: ("Retry the jobs that they follow, and these go too; to see them", "list")
            case .replaced: ("Newer jobs have their tags, so they cannot be retried. To drop them", "remove")
            case .expired: ("Remove them, or if they still matter", "retry")
            default: ("See why with netqueue list and show. Remove them, or mend the cause and", "retry")
            }
        let status = letters.status.map { ", with status \($0)" } ?? ""
        let why = letters.reason == .replaced ? " before being replaced" : ": \(letters.reason)\(status)"
        var finding = Finding(
            "failed", "\(count.counting("job")) for \(destination) failed\(why).", cure,
            "netqueue \(verb) \(selection)")
        (finding.destination, finding.jobs) = (destination, count)
        return finding
    }
}
