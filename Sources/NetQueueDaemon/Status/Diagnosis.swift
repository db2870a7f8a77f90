import FoundationEssentials
import NetQueueCore
import NetQueueCredentials
import NetQueueJobs
import NetQueueWire

/// Turns a snapshot of the queue into the problems in `/v1/status`, each with its cause and cure. It does no I/O.
struct Diagnosis {
    typealias Problem = StatusView.Problem

    let summary: BacklogSummary
    let snapshot: QueueSnapshot
    let storage: StatusView.Storage
    let link: LinkView
    let clock: QueueClock
    let configurationFile: String
    let folder: String?
    let credentials: CredentialStore
    let silentUpstreams: [(upstream: Upstream, since: QueueTime)]

    /// Most urgent first.
    var problems: [Problem] {
        storageProblems + credentialProblems + linkProblems + destinationProblems
            + limited(snapshot.laneBlockers, blockedLane)
            + retryingProblems + limited(summary.deadLetters) { failed($0.group, $0.count) }
    }

    private func limited<Item>(_ items: [Item], _ describe: (Item) -> Problem) -> [Problem] {
        limited(items.prefix(BacklogSummary.problemsPerKind).map(describe), of: items.count)
    }

    private func limited<Item>(_ items: Ranking<Item>, _ describe: (Item) -> Problem) -> [Problem] {
        limited(items.best.map(describe), of: items.count)
    }

    /// Adds an entry that counts the problems which are not listed.
    private func limited(_ problems: [Problem], of count: Int) -> [Problem] {
        guard count > problems.count, let kind = problems.first?.kind else { return problems }
        let command = "netqueue list --state " + (kind == "failed" ? "failed" : "waiting")
        let cause = "\(count - problems.count) more problems of the kind \(kind) are not shown."
        return problems + [Problem(kind, cause, "Mend those above, or look at the jobs", command)]
    }

    // MARK: A store that is failing, or short of space

    private var storageProblems: [Problem] {
        var problems: [Problem] = []
        let diskCommand = "df -h \((folder ?? "/").shellWord)"
        if let failure = snapshot.storeFailure, snapshot.space != .full {
            problems.append(
                Problem(
                    "storage", "The store is failing: \(failure).", "Check the disk and the store", "netqueue doctor"))
        }
        if snapshot.space == .full {
            problems.append(
                Problem(
                    "low_disk", "The disk is full, so new jobs are refused.",
                    "The backlog still drains. Free some space; see", diskCommand))
        } else if let free = storage.diskFree, let size = storage.diskSize, free < min(size / 10, 512 << 20) {
            problems.append(
                Problem(
                    "low_disk", "The disk is low on space: \(free.asByteSize) is free.", "Free some; see", diskCommand))
        }
        let atMaxSize = snapshot.refusals.first { $0.destination == nil }
        if atMaxSize != nil || (storage.size >= storage.maxSize / 10 * 9 && storage.size > 0) {
            let (cure, command) =
                summary.counts.failed > 0
                ? (", let the backlog drain, or delete the failed jobs for good", "netqueue remove --state failed")
                : (" and reload, or let the backlog drain. To see it", "netqueue list --state waiting,held")
            let cause =
                "The queue holds \(storage.size.asByteSize), and refuses jobs at max_size (\(storage.maxSize.asByteSize))."
            problems.append(full(cause, "Raise max_size in \(configurationFile)\(cure)", command, after: atMaxSize))
        }
        let atMaxBacklog = snapshot.refusals.compactMap { refusal in refusal.destination.map { ($0, refusal) } }
        return problems + limited(atMaxBacklog, fullBacklog) + limited(snapshot.drops, dropping)
    }

    private func fullBacklog(_ destination: Destination, _ refusal: QuotaRefusal) -> Problem {
        full(
            "\(destination) refuses jobs at max_backlog (\(refusal.limit.asByteSize)).",
            "Raise max_backlog in \(configurationFile) and reload, or let the backlog drain. To see it",
            "netqueue list --state waiting,held --destination \(destination.arguments)", after: refusal)
    }

    private func full(_ cause: String, _ cure: String, _ command: String, after refusal: QuotaRefusal?) -> Problem {
        let count = refusal.map { " It has refused \($0.count.counting("job"))." } ?? ""
        return Problem(
            "full", cause + count, cure, command, destination: refusal?.destination?.origin.description,
            since: refusal.map { clock.date(of: $0.since) }, jobs: refusal?.count)
    }

    // MARK: Credentials that were refused, are missing or are damaged

    private var credentialProblems: [Problem] {
        // A damaged credential that jobs wait for is already reported as a login.
        let unreported = credentials.all.filter { $0.isDamaged && !summary.awaitedLogins.contains($0.name) }
        return limited(summary.logins, blocked) + limited(summary.backoffs, blocked) + limited(unreported, damaged)
    }

    private func blocked(_ item: BacklogSummary.BlockedPartition) -> Problem {
        let (partition, count, block) = item
        return block.needsLogin
            ? loginNeeded(partition, count: count, cause: block.cause, since: block.since)
            : tokenFailure(partition, block)
    }

    private func loginNeeded(_ partition: Partition, count: Int, cause: String, since: QueueTime) -> Problem {
        let name = partition.identity?.name ?? ""
        let origin = snapshot.settings.destination(of: partition)?.origin
        let known = credentials[name]
        let selection = "--state waiting --destination \(partition.base.name.shellWord) --identity \(name.shellWord)"
        let (cure, command) =
            if let known, !known.isDamaged, partition.identity?.incarnation ?? known.incarnation != known.incarnation {
                ("If the new one of that name is the same person, hand the jobs over", "netqueue retry \(selection)")
            } else if let binding = known?.binding, binding.person == nil {
                (
                    "This login has joined no name, so a new one will not take its jobs over. If you know whose they "
                        + "are, hand them to that person's credential",
                    "netqueue retry \(selection) --credential NAME"
                )
            } else if known?.kind == .learned {
                (
                    "Its jobs go when that user logs in again through the gateway. To see them",
                    "netqueue list \(selection)"
                )
            } else {
                ("Give it a new secret, on standard input", Self.command(toSet: name, like: known, for: origin))
            }
        return Problem(
            "login_needed", "Login needed for the credential \(name.quoted): \(cause).", cure, command,
            destination: origin?.description, since: clock.date(of: since), jobs: count, credential: name)
    }

    private func tokenFailure(_ partition: Partition, _ failure: PartitionBlock) -> Problem {
        Problem(
            "offline", "Jobs for \(partition.base.name) wait: \(failure.cause).",
            "They go once it gives a token. Check the endpoint and the credential's settings; to try now",
            "netqueue flush",
            destination: snapshot.settings.destination(of: partition)?.origin.description,
            since: clock.date(of: failure.since), credential: partition.identity?.name)
    }

    private func damaged(_ credential: CredentialSummary) -> Problem {
        Problem(
            "login_needed", "The credential \(credential.name.quoted) is damaged.", "Set it again, or remove it",
            "netqueue credential remove \(credential.name.shellWord)", credential: credential.name)
    }

    /// The command that sets a credential again with the same kind, header and origins, plus `origin`.
    private static func command(toSet name: String, like known: CredentialSummary?, for origin: Origin?) -> String {
        var origins = known?.origins ?? []
        if let origin, !origins.covers(origin) { origins.append(origin) }
        let kind = (known?.kind ?? .bearer).rawValue.fields(separatedBy: "_").joined(separator: "-")
        let header = known?.header.map { " " + $0.rawValue.shellWord } ?? ""
        let flags = origins.map { "--origin \($0.description.shellWord)" } + ["--\(kind)\(header)"]
        return "netqueue credential set \(name.shellWord) " + flags.joined(separator: " ")
    }

    // MARK: Servers that are unreachable, failing, paused or no longer configured

    private var destinationProblems: [Problem] {
        let byState = DestinationState.allCases.filter { $0 != .online }.flatMap { state in
            state == .paused && summary.pauseState.pausesAll
                ? [allPaused] : summary.notOnline[state].map { limited($0, notOnline) } ?? []
        }
        return limited(summary.unknownUpstreams.sorted { $0.key < $1.key }, unknownUpstream) + byState
            + limited(silentUpstreams, silent)
    }

    private var retryingProblems: [Problem] {
        limited(summary.retrying, retrying) + limited(snapshot.slowAttempts, slow)
    }

    private var allPaused: Problem {
        Problem(
            "paused", "All destinations are paused by an operator.", "To carry on", "netqueue resume",
            jobs: summary.counts.waiting)
    }

    private func notOnline(_ backlog: BacklogSummary.DestinationBacklog) -> Problem {
        let destination = backlog.destination
        let status = backlog.status
        let cause = status.cause ?? "no more is known"
        func problem(_ condition: String, _ cure: String, _ command: String = "netqueue flush") -> Problem {
            Problem(
                status.state.rawValue, "\(destination.description) \(condition).", cure, command,
                destination: destination.origin.description, since: status.since.map(clock.date),
                jobs: backlog.waiting + backlog.running)
        }
        return switch status.state {
        case .offline where status.errorCause == .clientCertificate,
            .untrusted where status.errorCause == .clientCertificate:
            problem(
                "does not let this machine in: \(cause)",
                "Its jobs wait. Set client_cert and client_key in \(configurationFile) to a certificate that it "
                    + "accepts and that has not expired, and reload. Then")
        case .offline where status.errorCause == .proxy:
            problem(
                "cannot be reached through the proxy: \(cause)",
                "Its jobs wait. Check the proxy, and the address and login that proxy in \(configurationFile) or "
                    + "the daemon's https_proxy and http_proxy give for it. To try now")
        case .offline:
            problem(
                "is offline: \(cause)",
                "Its jobs wait, and go by themselves when it is back. Check the network and the server; to try now")
        case .untrusted:
            problem(
                "is untrusted: \(cause)",
                "Check this machine's clock, and whether the network wants a sign-in. For a private certificate, "
                    + "set ca_file in \(configurationFile) and reload. Then")
        case .portal:
            problem(
                "seems to be behind a captive portal: \(cause)",
                "If the server has really moved, retry its jobs with --url. If the redirect is its own, say what "
                    + "it means with an answer rule. Otherwise sign in to the network in a browser, then")
        case .throttled:
            problem(
                "is throttled: \(cause)",
                "Its jobs go when the wait is over. If this is common, set a rate in \(configurationFile). To see them",
                "netqueue list --state waiting --destination \(destination.arguments)")
        case .failing:
            problem("is failing: \(cause)", "Its jobs are retried one at a time. When the server is mended, to try now")
        case .paused where summary.pauseState.isPausedByRule(destination):
            problem(
                "is paused by an answer rule", "See what it answered with netqueue list and show. To carry on",
                "netqueue resume \(destination.arguments)")
        case .paused, .online:
            problem("is paused by an operator", "To carry on", "netqueue resume \(destination.arguments)")
        }
    }

    private func retrying(_ backlog: BacklogSummary.DestinationBacklog) -> Problem {
        let count = backlog.retrying.values.reduce(0, +)
        let statuses = backlog.retrying.keys.sorted().map { $0 == 0 ? "no response" : String($0) }
            .joined(separator: ", ")
        return Problem(
            "retrying",
            "\(count.counting("job")) for \(backlog.destination) will be tried again, after getting \(statuses).",
            "Any lanes wait meanwhile. When the server is mended, to try now", "netqueue flush",
            destination: backlog.destination.origin.description, jobs: count)
    }

    private func silent(_ upstream: Upstream, since: QueueTime) -> Problem {
        let origin = upstream.url.origin
        return Problem(
            "silent", "\(origin) does not answer, so the gateway for \(upstream.name) queues writes untried.",
            "Check the link and the server. A write whose caller gave up before this was known may be lost; "
                + "queue_after in \(configurationFile) prevents that. To see what is queued",
            "netqueue list --state waiting --destination \(upstream.name.shellWord)",
            destination: origin.description, since: clock.date(of: since))
    }

    private func slow(_ attempt: QueueSnapshot.SlowAttempt) -> Problem {
        let duration = (clock.now - attempt.startedAt).roughText
        return Problem(
            "slow",
            "Job \(attempt.job) has been running for \(duration), and \(attempt.destination) has not answered in full.",
            "Its lane waits meanwhile. It is cut off after timeout without progress. To see it",
            "netqueue show \(attempt.job)", destination: attempt.destination.origin.description,
            since: clock.date(of: attempt.startedAt), jobs: 1)
    }

    private func unknownUpstream(_ name: String, _ count: Int) -> Problem {
        Problem(
            "unknown_upstream", "The upstream \(name) is no longer configured, and has \(count.counting("job")).",
            "Put it back in \(configurationFile) and reload, or retry them with --url and another upstream's name. "
                + "To see them", "netqueue list --state waiting,held --destination \(name.shellWord)",
            destination: name, jobs: count)
    }

    // MARK: Failed jobs and blocked lanes, which only an operator can move

    private func blockedLane(by job: QueuedJob) -> Problem {
        let lane = job.options.lane ?? ""
        let cause =
            job.state == .held
            ? "job \(job.id) is held" : "strict job \(job.id) failed; \(job.note ?? "no more is known")"
        let (cure, command) = Self.unblocking(job)
        return Problem(
            "blocked_lane", "The lane \(lane.quoted) is blocked: \(cause).", cure, "netqueue " + command,
            since: job.endedAt.map(clock.date), lane: lane)
    }

    /// How to unblock the lane. A retry is suggested only where it is allowed and cannot repeat the work.
    private static func unblocking(_ job: QueuedJob) -> (cure: String, command: String) {
        if job.state == .held { return ("To let it go", "release \(job.id)") }
        if job.isSuperseded { return ("A newer job has replaced it. To skip it", "cancel \(job.id)") }
        if job.reason == .damaged { return ("It cannot be sent. To skip it", "cancel \(job.id)") }
        if job.reason == .uncertain || (job.reason == .rejected && mayHaveActed(job.history.last?.status)) {
            return ("Ask the server whether it acted, and then cancel or retry that job. To see it", "show \(job.id)")
        }
        if job.waits.contains(.parent), let parent = job.namedParent {
            return ("Cancel that job to skip it, or retry the one that it follows. To see that", "show \(parent)")
        }
        return ("Cancel that job to skip it, or mend the cause and", "retry \(job.id)")
    }

    /// Whether the server may have done the work despite rejecting the job, as with a 303 after a form. A 5xx counts as
    /// a rejection only if it says that the server cannot do what was asked, so that never did the work.
    private static func mayHaveActed(_ status: Int?) -> Bool {
        status.map { $0 < 500 && AttemptEvidence.answer(status: $0).mayHaveActed } ?? false
    }

    private func failed(_ group: BacklogSummary.DeadLetterGroup, _ count: Int) -> Problem {
        let destination = group.base.name
        var selection = "--state failed --destination \(destination.shellWord) --reason \(group.reason)"
        if summary.ambiguousDeadLetters.contains(group) {
            selection += " --status \(group.status.map(String.init) ?? "none")"
        }
        let (cure, verb) =
            switch group.reason {
            case .uncertain: ("The server may have acted on them. Ask it before you retry any; to see them", "list")
            case .rejected where Self.mayHaveActed(group.status) && group.status ?? 0 >= 300:
                (
                    "The server may have acted on them, so a retry could do the work twice. If this is how it "
                        + "answers a success, add the status to success_on in \(configurationFile), or write an answer "
                        + "rule that says so. To see them", "list"
                )
            case .exhausted where group.status ?? 0 >= 500:
                (
                    "A server that stores an error under a job's key repeats it until the retry has --new-key. "
                        + "See why with netqueue list and show. Remove them, or mend the cause and", "retry"
                )
            case .damaged:
                ("They cannot be sent. Send them again from their source, and remove these; to see them", "list")
            case .mismatch:
                ("The server's file has another SHA-256, which netqueue show gives. To see the jobs", "list")
            case .tooLarge:
                ("Remove downloads that you have collected, or raise max_size in \(configurationFile). Then", "retry")
            case .dependency: ("Retry the jobs that they follow, and these go too; to see them", "list")
            case .replaced: ("Newer jobs have their tags, so they cannot be retried. To drop them", "remove")
            case .expired: ("Remove them, or if they still matter", "retry")
            default: ("See why with netqueue list and show. Remove them, or mend the cause and", "retry")
            }
        let status = group.status.map { ", with status \($0)" } ?? ""
        let why = group.reason == .replaced ? " before being replaced" : ": \(group.reason)\(status)"
        return Problem(
            "failed", "\(count.counting("job")) for \(destination) failed\(why).", cure,
            "netqueue \(verb) \(selection)", destination: destination, jobs: count)
    }
}

extension StatusView.Problem {
    /// A problem whose cure is a sentence that ends with a shell command.
    init(
        _ kind: String, _ cause: String, _ cure: String, _ command: String, destination: String? = nil,
        since: Date? = nil, jobs: Int? = nil, lane: String? = nil, credential: String? = nil
    ) {
        self.init(kind: kind, cause: cause, cure: "\(cure): \(command)")
        self.command = command
        self.destination = destination
        self.since = since
        self.jobs = jobs
        self.lane = lane
        self.credential = credential
    }
}

extension Destination {
    /// The origin and any `--group` flag, as they select this destination in a command.
    fileprivate var arguments: String {
        origin.description.shellWord + (group.map { " --group \($0.shellWord)" } ?? "")
    }
}

extension JobTarget.Base {
    /// The origin, or the upstream's name, as `--destination` takes it.
    var name: String {
        if case .upstream(let name) = self { name } else { description }
    }
}
