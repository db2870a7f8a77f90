import FoundationEssentials
import NetQueueCore
import NetQueueJobs
import NetQueueWire

/// The text of `netqueue status`, also used by the live view: counts, destinations, and problems with their cures.
struct StatusSummary {
    private static let labelWidth = 9
    /// From this width, the SIZE column is shown too.
    private static let wideLayoutWidth = 110

    let status: StatusView
    let width: Int
    /// Whether long commands are wrapped. That suits a terminal, but not output that is piped to grep.
    var foldsCommands = true

    var lines: [TextLine] { [overview, destinations(upTo: .max), problems].paragraphs }

    var counts: [TextLine] {
        let jobs = status.jobs
        let numbers = [jobs.waiting, jobs.running, jobs.held, jobs.delivered, jobs.failed, jobs.cancelled]
        return zip(JobState.allCases, numbers).filter { $1 > 0 || $0 == .waiting }.map { state, count in
            "\(count, .strong) \(state.label)"
        }
    }

    /// The heading and at most `limit` rows, the last of which says how many more there are.
    func destinations(upTo limit: Int) -> [TextLine] {
        let total = max(status.destinationCount, status.destinations.count)
        let shown = status.destinations.prefix(total > limit ? max(1, limit - 1) : limit)
        let table = TextTable(
            columns: [
                .init(title: "DESTINATION", shrinksTo: 18, holdsURLs: true), .init(title: "STATE"),
                .init(title: "FOR", isNumeric: true, dropOrder: 1), .init(title: "JOBS", isNumeric: true),
                .init(title: "SIZE", isNumeric: true, dropOrder: 6),
                .init(title: "OLDEST", isNumeric: true, dropOrder: 3), .init(title: "NEXT TRY", dropOrder: 2),
                .init(title: "RATE", isNumeric: true, dropOrder: 5),
                .init(title: "DRAIN", isNumeric: true, dropOrder: 4),
            ],
            rows: shown.map(row))
        let more = total > shown.count ? [TextLine("and \((total - shown.count).grouped) more", .faint)] : []
        return table.lines(width: width) + more
    }

    /// How many of the waiting jobs wait because of batching.
    var batches: [TextLine] {
        let filling = status.destinations.reduce(0) { $0 + ($1.filling ?? 0) }
        let batched = status.destinations.reduce(0) { $0 + ($1.batched ?? 0) }
        let parts = [(filling, "waiting for a batch to fill"), (batched, "waiting for a batch's outcome")]
        return parts.filter { $0.0 > 0 }.map { "\($0.0, .strong) \($0.1)" }
    }

    private var overview: [TextLine] {
        let storage = status.storage
        let cache = status.cache
        let room = width - Self.labelWidth
        let dropped = status.totals.dropped ?? 0
        var stored: [TextLine] = ["\(storage.backend)", "\(storage.size.asByteSize) of \(storage.maxSize.asByteSize)"]
        if let size = storage.deliveredSize {
            let limit = storage.keepDeliveredSize.map { " of \($0.asByteSize)" } ?? ""
            stored.append("\(size.asByteSize)\(limit) delivered")
        }
        if let free = storage.diskFree { stored.append("\(free.asByteSize) free on disk") }
        if storage.transient { stored.append(TextLine("lost when the daemon stops", .warning)) }
        let cached = [cache.entries.pluralized("response"), "\(cache.size.asByteSize) of \(cache.maxSize.asByteSize)"]
        let daemons = (status.daemons ?? []).map { daemon -> TextLine in
            let note = daemon.isSelf ? " (this one)" : ""
            let release = daemon.version == status.version ? "" : ", release \(daemon.version)"
            let line: TextLine = "\(daemon.host)\(note, .faint), process \(String(daemon.process))"
            return line + "\(release, .warning), \(daemon.running) running"
        }
        return labelled(
            [
                ("Jobs", counts.flowed(width: room)),
                ("Dropped", dropped > 0 ? [TextLine("\(dropped.pluralized("job")) since the start", .warning)] : []),
                ("Link", (status.link?.facts ?? []).flowed(width: room)),
                ("Sending", status.paused ? [TextLine("paused for all destinations", .warning)] : []),
                ("Batches", batches.flowed(width: room)),
                ("Storage", stored.flowed(width: room)), ("Cache", cached.map { TextLine($0) }.flowed(width: room)),
                ("Prefetch", (cache.prefetch ?? []).flatMap { prefetched($0).flowed(width: room) }),
                ("Daemons", daemons),
            ], labelWidth: Self.labelWidth)
    }

    private func prefetched(_ prefetch: StatusView.Prefetch) -> [TextLine] {
        var parts: [TextLine] = ["\(prefetch.upstream)", "\(prefetch.copies) ready"]
        if let oldest = prefetch.oldestAt { parts.append("oldest \(oldest.elapsed(until: status.now)) old") }
        if prefetch.missing > 0 { parts.append(TextLine("\(prefetch.missing) missing", .warning)) }
        return parts
    }

    private func row(for destination: StatusView.Destination) -> [TextLine] {
        let now = status.now
        let drain = destination.drainSeconds.map { Duration.seconds(min($0.rounded(.up), Duration.longest.seconds)) }
        return [
            "\(destination.origin)\(destination.group.map { " [\($0)]" } ?? "", .accent)",
            state(of: destination),
            TextLine(destination.since?.elapsed(until: now) ?? ""),
            "\(destination.waiting + destination.running + destination.held)",
            TextLine(width < Self.wideLayoutWidth ? "" : destination.bytes.asByteSize),
            TextLine(destination.oldestAt?.elapsed(until: now) ?? ""),
            TextLine(destination.nextTryAt?.due(at: now) ?? ""),
            TextLine(destination.rate > 0 ? destination.rate.perSecond : ""),
            TextLine(drain?.roughText ?? ""),
        ]
    }

    /// A destination whose jobs all wait for the link is not being tried, so calling it online would mislead.
    private func state(of destination: StatusView.Destination) -> TextLine {
        if destination.isHeldBackByLink, destination.state.known == .online { return TextLine("metered", .warning) }
        return destination.state.known?.label ?? TextLine(destination.state.rawValue)
    }

    private var problems: [TextLine] {
        if status.problems.isEmpty { return [TextLine("No problems.", .good)] }
        let each = status.problems.map { $0.lines(now: status.now, width: width, foldsCommand: foldsCommands) }
        return ([[TextLine(status.problems.count.pluralized("problem"), .strong)]] + each).paragraphs
    }
}

extension StatusView.Problem {
    var bullet: TextLine {
        TextLine("● ", ["paused", "throttled", "retrying", "metered"].contains(kind) ? .warning : .bad)
    }

    /// The cause and the cure. The cure's command is on its own line, so that it can be pasted.
    func lines(now: Date, width: Int, foldsCommand: Bool) -> [TextLine] {
        let room = min(width, 100) - 2
        let cure = Cure(cure, command: command)
        let text = (cause + impact(now: now)).lines(width: room) + cure.advice.lines(width: room)
        let pasteable = cure.commandLines(width: foldsCommand ? width - 4 : .max)
        return text.hanging(after: bullet) + pasteable.indented(by: 4)
    }

    /// How many jobs wait and for how long. Empty for a destination, whose row in the table shows that already.
    private func impact(now: Date) -> String {
        let facts = [jobs.map { $0.pluralized("job") }, since.map { "for " + $0.elapsed(until: now) }].compactMap { $0 }
        return facts.isEmpty || (lane == nil && credential == nil) ? "" : " (\(facts.joined(separator: ", ")))"
    }
}

/// The advice for a problem in `status` or `doctor`, split into its text and the shell command that may end it.
struct Cure {
    let advice: String
    private(set) var command: String?

    /// The command gets a --socket for `socket`, if a plain `netqueue` would reach a different daemon.
    init(_ text: String, command: String?, socket: String? = nil) {
        self.command = command.flatMap { text.hasSuffix($0) ? $0 : nil }
        advice = String(text.dropLast(self.command?.count ?? 0))
        let program = "netqueue "
        guard let plain = self.command, plain.hasPrefix(program), let socket, socket != DaemonSocket.find() else {
            return
        }
        self.command = "\(program)--socket \(socket.shellWord) \(plain.dropFirst(program.count))"
    }

    /// The command on lines of its own, wrapped with backslashes so that it can be pasted.
    func commandLines(width: Int) -> [TextLine] {
        (command?.foldedAsCommand(to: width) ?? []).map { TextLine($0, .accent) }
    }
}

extension StatusView {
    func withSocket(_ socket: String) -> StatusView {
        var status = self
        for (index, problem) in problems.enumerated() {
            let cure = Cure(problem.cure, command: problem.command, socket: socket)
            status.problems[index].cure = cure.advice + (cure.command ?? "")
            status.problems[index].command = cure.command
        }
        return status
    }
}
