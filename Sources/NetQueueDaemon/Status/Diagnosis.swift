import NetQueueCore
import NetQueueCredentials
import NetQueueJobs
import NetQueueWire

/// Puts into words whatever keeps jobs from moving, each with its cure. It does no I/O.
struct Diagnosis {
    typealias Finding = StatusView.Problem

    /// How many problems of one kind are spelt out. The rest are summed up in one more.
    private static let mostOfAKind = 10

    let survey: Survey
    let snapshot: QueueSnapshot
    let storage: StatusView.Storage
    let clock: QueueClock
    let configurationFile: String
    let folder: String?
    let credential: (_ name: String) -> CredentialSummary?
    var damagedCredentials: [CredentialSummary] = []
    var silentUpstreams: [(upstream: Upstream, since: QueueTime)] = []

    /// Most urgent first.
    var problems: [Finding] {
        storageProblems + credentialProblems + destinationProblems + capped(snapshot.laneBlockers, blockedLane)
            + retryingProblems + deadLetterProblems
    }

    func capped<Item>(_ items: [Item], _ describe: (Item) -> Finding) -> [Finding] {
        let findings = items.prefix(Self.mostOfAKind).map(describe)
        guard items.count > findings.count, let kind = findings.first?.kind else { return findings }
        let command = "netqueue list --state " + (kind == "failed" ? "failed" : "waiting")
        let cause = "\(items.count - findings.count) more problems of the kind \(kind) are not shown."
        return findings + [Finding(kind, cause, "Mend those above, or look at the jobs", command)]
    }
}

extension StatusView.Problem {
    init(_ kind: String, _ cause: String, _ cure: String, _ command: String) {
        self.init(kind: kind, cause: cause, cure: "\(cure): \(command)")
        self.command = command
    }
}

extension JobTarget.Base {
    /// The origin, or the upstream's name, as `--destination` takes it.
    var name: String {
        if case .upstream(let name) = self { name } else { description }
    }
}
