import FoundationEssentials
import NetQueueCore
import NetQueueCredentials
import NetQueueJobs
import NetQueueWire

// Credentials that were refused, are missing or are damaged.
extension Diagnosis {
    var credentialProblems: [Finding] { capped(logins, finding) + capped(unusedDamagedCredentials, damaged) }

    private var logins: [(partition: Partition, count: Int, cause: String, since: QueueTime)] {
        snapshot.activity.logins.compactMap { id, login in
            snapshot.jobCounts.backlogs[id].map { ($0.partition, $0.unfinished.count, login.cause, login.since) }
        }.sorted { $0.since < $1.since }
    }

    private func finding(_ login: (partition: Partition, count: Int, cause: String, since: QueueTime)) -> Finding {
        let name = login.partition.identity?.name ?? ""
        let origin = snapshot.settings.destination(of: login.partition)?.origin
        let cause = "Login needed for the credential \(name.quoted): \(login.cause)."
        let known = credential(name)
        let selection = "--state waiting --destination \(login.partition.base.name.shellWord) --identity \(name.shellWord)"
        let (cure, command) =
            if let known, !known.isDamaged, login.partition.identity?.incarnation ?? known.incarnation != known.incarnation
            {
                ("If the new one of that name is the same person, hand the jobs over", "netqueue retry \(selection)")
            } else if known?.kind == .learned {
                (
                    "Its jobs go when that user logs in again through the gateway. To see them",
                    "netqueue list \(selection)"
                )
            } else {
                ("Give it a new secret, on standard input", Self.command(toSet: name, like: known, for: origin))
            }
        var finding = Finding("login_needed", cause, cure, command)
        (finding.credential, finding.destination) = (name, origin?.description)
        (finding.since, finding.jobs) = (clock.date(of: login.since), login.count)
        return finding
    }

    /// One that jobs wait for is already among the logins.
    private var unusedDamagedCredentials: [CredentialSummary] {
        let awaited = Set(logins.compactMap(\.partition.identity?.name))
        return damagedCredentials.filter { !awaited.contains($0.name) }
    }

    private func damaged(_ credential: CredentialSummary) -> Finding {
        var finding = Finding(
            "login_needed", "The credential \(credential.name.quoted) is damaged.", "Set it again, or remove it",
            "netqueue credential remove \(credential.name.shellWord)")
        finding.credential = credential.name
        return finding
    }

    /// The command that sets a credential again, as it was set before.
    private static func command(toSet name: String, like known: CredentialSummary?, for origin: Origin?) -> String {
        var origins = known?.origins ?? []
        if let origin, !origins.covers(origin) { origins.append(origin) }
        let kind = (known?.kind ?? .bearer).rawValue.fields(separatedBy: "_").joined(separator: "-")
        let header = known?.header.map { " " + $0.rawValue.shellWord } ?? ""
        let flags = origins.map { "--origin \($0.description.shellWord)" } + ["--\(kind)\(header)"]
        return "netqueue credential set \(name.shellWord) " + flags.joined(separator: " ")
    }
}
