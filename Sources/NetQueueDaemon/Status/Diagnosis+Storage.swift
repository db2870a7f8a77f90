import NetQueueCore
import NetQueueJobs
import NetQueueWire

// A store that is failing, or short of room.
extension Diagnosis {
    var storageProblems: [Finding] {
        var findings: [Finding] = []
        let look = "df -h \((folder ?? "/").shellWord)"
        if let failure = snapshot.storeFailure, snapshot.space != .full {
            findings.append(
                Finding(
                    "storage", "The store is failing: \(failure).", "Check the disk and the store", "netqueue doctor"))
        }
        if snapshot.space == .full {
            findings.append(
                Finding(
                    "low_disk", "The disk is full, so new jobs are refused.",
                    "The backlog still drains. Free some space; see", look))
        } else if let free = storage.diskFree, let size = storage.diskSize, free < min(size / 10, 512 << 20) {
            findings.append(
                Finding("low_disk", "The disk is low on space: \(free.asByteSize) is free.", "Free some; see", look))
        }
        let atMaxSize = snapshot.refusals.first { $0.destination == nil }
        if atMaxSize != nil || (storage.size >= storage.maxSize / 10 * 9 && storage.size > 0) {
            let (cure, command) =
                survey.counts.failed > 0
                ? (", let the backlog drain, or delete the failed jobs for good", "netqueue remove --state failed")
                : (" and reload, or let the backlog drain. To see it", "netqueue list --state waiting,held")
            let cause =
                "The queue holds \(storage.size.asByteSize), and refuses jobs at max_size (\(storage.maxSize.asByteSize))."
            findings.append(full(cause, "Raise max_size in \(configurationFile)\(cure)", command, after: atMaxSize))
        }
        return findings + capped(snapshot.refusals.filter { $0.destination != nil }, fullBacklog)
    }

    private func fullBacklog(_ refusal: Refusal) -> Finding {
        let origin = refusal.destination?.origin.description ?? ""
        let group = refusal.destination?.group.map { " --group \($0.shellWord)" } ?? ""
        var finding = full(
            "\(refusal.destination?.description ?? "") refuses jobs at max_backlog (\(refusal.limit.asByteSize)).",
            "Raise max_backlog in \(configurationFile) and reload, or let the backlog drain. To see it",
            "netqueue list --state waiting,held --destination \(origin.shellWord)\(group)", after: refusal)
        finding.destination = origin
        return finding
    }

    private func full(_ cause: String, _ cure: String, _ command: String, after refusal: Refusal?) -> Finding {
        let count = refusal.map { " It has refused \($0.count.counting("job"))." } ?? ""
        var finding = Finding("full", cause + count, cure, command)
        finding.since = refusal.map { clock.date(of: $0.since) }
        finding.jobs = refusal?.count
        return finding
    }
}
