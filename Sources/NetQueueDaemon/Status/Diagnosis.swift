import FoundationEssentials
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

    /// Most urgent first.
    var problems: [Finding] {
        let stalled = survey.places.filter { $0.flow.state != .online }
        let byState = DestinationState.allCases.flatMap { state in
            state == .paused && snapshot.activity.restraints.pausesAll
                ? [allPaused] : capped(stalled.filter { $0.flow.state == state }, finding)
        }
        let retrying = survey.places.filter { $0.flow.state == .online && !$0.retrying.isEmpty }
        let deadLetters = survey.deadLetters.sorted { ($1.value, "\($0.key)") < ($0.value, "\($1.key)") }
        return storageProblems + capped(logins, finding) + capped(unusedDamagedCredentials, damaged)
            + capped(survey.orphans.sorted { $0.key < $1.key }, unknownUpstream)
            + byState + capped(snapshot.laneBlockers, blockedLane) + capped(retrying, self.retrying)
            + capped(deadLetters, finding)
    }

    private func capped<Item>(_ items: [Item], _ describe: (Item) -> Finding) -> [Finding] {
        let findings = items.prefix(Self.mostOfAKind).map(describe)
        guard items.count > findings.count, let kind = findings.first?.kind else { return findings }
        let command = "netqueue list --state " + (kind == "failed" ? "failed" : "waiting")
        let cause = "\(items.count - findings.count) more problems of the kind \(kind) are not shown."
        return findings + [Finding(kind, cause, "Mend those above, or look at the jobs", command)]
    }

    private var allPaused: Finding {
        var finding = Finding("paused", "All destinations are paused by an operator.", "To carry on", "netqueue resume")
        finding.jobs = survey.counts.waiting
        return finding
    }

    private func finding(_ place: Survey.Place) -> Finding {
        let (name, origin) = (place.destination.description, place.destination.origin.description.shellWord)
        let cause = place.flow.cause ?? "no more is known"
        let state = place.flow.state.rawValue
        let list = "netqueue list --state waiting --destination \(origin)"
        var finding =
            switch place.flow.state {
            case .offline:
                Finding(
                    state, "\(name) is offline: \(cause).",
                    "Its jobs wait, and go by themselves when it is back. Check the network and the server; to try now",
                    "netqueue flush")
            case .untrusted:
                Finding(
                    state, "\(name) is untrusted: \(cause).",
                    "Check this machine's clock, and whether the network wants a sign-in. For a private certificate, "
                        + "set ca_file in \(configurationFile) and reload. Then", "netqueue flush")
            case .portal:
                Finding(
                    state, "\(name) seems to be behind a captive portal: \(cause).",
                    "If the server has really moved, retry its jobs with --url. Otherwise sign in to the network in a browser, then",
                    "netqueue flush")
            case .throttled:
                Finding(
                    state, "\(name) is throttled: \(cause).",
                    "Its jobs go when the wait is over. If this is common, set a rate in \(configurationFile). To see them",
                    list)
            case .failing:
                Finding(
                    state, "\(name) is failing: \(cause).",
                    "Its jobs are retried one at a time. When the server is mended, to try now", "netqueue flush")
            case .paused, .online:
                Finding(
                    state, "\(name) is paused by an operator.", "To carry on",
                    "netqueue resume \(origin)" + (place.destination.group.map { " --group \($0.shellWord)" } ?? ""))
            }
        (finding.destination, finding.since, finding.jobs) =
            (place.destination.origin.description, place.flow.since.map(clock.date), place.waiting + place.running)
        return finding
    }

    private func retrying(_ place: Survey.Place) -> Finding {
        let count = place.retrying.values.reduce(0, +)
        let statuses = place.retrying.keys.sorted().map { $0 == 0 ? "no response" : String($0) }.joined(separator: ", ")
        var finding = Finding(
            "retrying",
            "\(count.counting("job")) for \(place.destination) will be tried again, after getting \(statuses).",
            "Any lanes wait meanwhile. When the server is mended, to try now", "netqueue flush")
        (finding.destination, finding.jobs) = (place.destination.origin.description, count)
        return finding
    }

    private var logins: [(scope: Scope, count: Int, cause: String, since: QueueTime)] {
        snapshot.activity.logins.compactMap { id, login in
            snapshot.tallies.backlogs[id].map { ($0.scope, $0.unfinished.count, login.cause, login.since) }
        }.sorted { $0.since < $1.since }
    }

    private func finding(_ login: (scope: Scope, count: Int, cause: String, since: QueueTime)) -> Finding {
        let name = login.scope.identity?.name ?? ""
        let origin = snapshot.settings.destination(of: login.scope)?.origin
        let cause = "Login needed for the credential \(name.quoted): \(login.cause)."
        let known = credential(name)
        let selection = "--state waiting --destination \(login.scope.base.name.shellWord) --identity \(name.shellWord)"
        let (cure, command) =
            if let known, !known.isDamaged, login.scope.identity?.incarnation ?? known.incarnation != known.incarnation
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
        let awaited = Set(logins.compactMap(\.scope.identity?.name))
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
        let kind = known?.kind.map {
            $0 == .header ? "header HEADER" : $0.rawValue.fields(separatedBy: "_").joined(separator: "-")
        }
        let flags = origins.map { "--origin \($0.description.shellWord)" } + ["--" + (kind ?? "bearer")]
        return "netqueue credential set \(name.shellWord) " + flags.joined(separator: " ")
    }

    private func unknownUpstream(_ name: String, _ count: Int) -> Finding {
        var finding = Finding(
            "unknown_upstream", "The upstream \(name) is no longer configured, and has \(count.counting("job")).",
            "Put it back in \(configurationFile) and reload, or send them elsewhere",
            "netqueue retry --destination \(name.shellWord) --url URL")
        (finding.destination, finding.jobs) = (name, count)
        return finding
    }

    private func blockedLane(by job: QueuedJob) -> Finding {
        let lane = job.options.lane ?? ""
        var finding =
            job.state == .held
            ? Finding(
                "blocked_lane", "The lane \(lane.quoted) is blocked: job \(job.id) is held.", "To let it go",
                "netqueue release \(job.id)")
            : Finding(
                "blocked_lane",
                "The lane \(lane.quoted) is blocked: strict job \(job.id) failed; \(job.note ?? "no more is known").",
                "Cancel that job to skip it, or mend the cause and", "netqueue retry \(job.id)")
        (finding.lane, finding.since) = (lane, job.endedAt.map(clock.date))
        return finding
    }

    private func finding(_ letters: Survey.DeadLetters, _ count: Int) -> Finding {
        let destination = letters.base.name
        let status = letters.status.map { ", with status \($0)" } ?? ""
        let selection = "--state failed --destination \(destination.shellWord) --reason \(letters.reason)"
        let (cure, verb) =
            switch letters.reason {
            case .uncertain: ("The server may have acted on them. Ask it before you retry any; to see them", "list")
            case .damaged:
                ("They cannot be sent. Send them again from their source, and remove these; to see them", "list")
            case .dependency: ("Retry the jobs that they follow, and these go too; to see them", "list")
            case .expired: ("Remove them, or if they still matter", "retry")
            default: ("See why with netqueue list and show. Remove them, or mend the cause and", "retry")
            }
        var finding = Finding(
            "failed", "\(count.counting("job")) for \(destination) failed: \(letters.reason)\(status).", cure,
            "netqueue \(verb) \(selection)")
        (finding.destination, finding.jobs) = (destination, count)
        return finding
    }

    private var storageProblems: [Finding] {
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
            findings.append(
                Finding(
                    "full",
                    "The queue holds \(storage.size.asByteSize), and refuses jobs at max_size (\(storage.maxSize.asByteSize)).",
                    "Raise max_size in \(configurationFile), let the backlog drain, or drop the failed jobs",
                    "netqueue remove --state failed"))
        }
        return findings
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
