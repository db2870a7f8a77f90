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
        if storage.size >= storage.maxSize / 10 * 9, storage.size > 0 {
            let (cure, command) =
                survey.counts.failed > 0
                ? (", let the backlog drain, or delete the failed jobs for good", "netqueue remove --state failed")
                : (" and reload, or let the backlog drain. To see it", "netqueue list --state waiting,held")
            findings.append(
                Finding(
                    "full",
                    "The queue holds \(storage.size.asByteSize), and refuses jobs at max_size (\(storage.maxSize.asByteSize)).",
                    "Raise max_size in \(configurationFile)\(cure)", command))
        }
        return findings
    }
}
