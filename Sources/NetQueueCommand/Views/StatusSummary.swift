import FoundationEssentials
import NetQueueCore
import NetQueueJobs
import NetQueueWire

/// `netqueue status`: what is queued, where it is going, and then each problem with its cure.
struct StatusSummary {
    private static let labelWidth = 9
    /// From this width there is room for what is merely nice to know.
    private static let wide = 110

    let status: StatusView
    let width: Int
    /// Whether a long command may go on over several lines, as suits a terminal but not grep.
    var foldsCommands = true

    var lines: [Line] { [overview, destinations(upTo: .max), problems].paragraphs }

    var counts: [Line] {
        let jobs = status.jobs
        let numbers = [jobs.waiting, jobs.running, jobs.held, jobs.delivered, jobs.failed, jobs.cancelled]
        return zip(JobState.allCases, numbers).filter { $1 > 0 || $0 == .waiting }.map { state, count in
            "\(count, .strong) \(state.label)"
        }
    }

    /// The heading and at most `limit` rows, the last of which says how many more there are.
    func destinations(upTo limit: Int) -> [Line] {
        let total = max(status.destinationCount, status.destinations.count)
        let shown = status.destinations.prefix(total > limit ? max(1, limit - 1) : limit)
        let grid = Grid(
            columns: [
                .init(title: "DESTINATION", shrinksTo: 18, holdsURLs: true), .init(title: "STATE"),
                .init(title: "FOR", isNumeric: true, expendability: 1), .init(title: "JOBS", isNumeric: true),
                .init(title: "SIZE", isNumeric: true, expendability: 6),
                .init(title: "OLDEST", isNumeric: true, expendability: 3), .init(title: "NEXT TRY", expendability: 2),
                .init(title: "RATE", isNumeric: true, expendability: 5),
                .init(title: "DRAIN", isNumeric: true, expendability: 4),
            ],
            rows: shown.map(row))
        let more = total > shown.count ? [Line("and \((total - shown.count).grouped) more", .faint)] : []
        return grid.lines(width: width) + more
    }

    private var overview: [Line] {
        let (storage, cache, room) = (status.storage, status.cache, width - Self.labelWidth)
        var stored: [Line] = [Line(storage.backend), "\(storage.size.asByteSize) of \(storage.maxSize.asByteSize)"]
        if let free = storage.diskFree { stored.append("\(free.asByteSize) free on disk") }
        if storage.transient { stored.append(Line("lost when the daemon stops", .warning)) }
        let cached = [cache.entries.of("response"), "\(cache.size.asByteSize) of \(cache.maxSize.asByteSize)"]
        let daemons = (status.daemons ?? []).map { daemon -> Line in
            let note = daemon.isSelf ? " (this one)" : ""
            return "\(daemon.host)\(note, .faint), process \(String(daemon.process)), \(daemon.running) running"
        }
        return labelled(
            [
                ("Jobs", counts.flowed(width: room)),
                ("Sending", status.paused ? [Line("paused for all destinations", .warning)] : []),
                ("Storage", stored.flowed(width: room)), ("Cache", cached.map { Line($0) }.flowed(width: room)),
                ("Daemons", daemons),
            ], labelWidth: Self.labelWidth)
    }

    private func row(for destination: StatusView.Destination) -> [Line] {
        let now = status.now
        let drain = destination.drainSeconds.map { Duration.seconds(min($0.rounded(.up), Duration.longest.seconds)) }
        return [
            "\(destination.origin)\(destination.group.map { " [\($0)]" } ?? "", .accent)",
            destination.state.known?.label ?? Line(destination.state.rawValue),
            Line(destination.since?.span(to: now) ?? ""),
            "\(destination.waiting + destination.running + destination.held)",
            Line(width < Self.wide ? "" : destination.bytes.asByteSize),
            Line(destination.oldestAt?.span(to: now) ?? ""),
            Line(destination.nextTryAt?.due(at: now) ?? ""),
            Line(destination.rate > 0 ? destination.rate.perSecond : ""),
            Line(drain?.roughText ?? ""),
        ]
    }

    private var problems: [Line] {
        if status.problems.isEmpty { return [Line("No problems.", .good)] }
        let each = status.problems.map { $0.lines(now: status.now, width: width, foldsCommand: foldsCommands) }
        return ([[Line(status.problems.count.of("problem"), .strong)]] + each).paragraphs
    }
}

extension StatusView.Problem {
    var bullet: Line { Line("● ", ["paused", "throttled", "retrying"].contains(kind) ? .warning : .bad) }

    /// The command stands apart, so that it can be pasted.
    func lines(now: Date, width: Int, foldsCommand: Bool) -> [Line] {
        let room = min(width, 100) - 2
        let cure = Cure(cure, command: command)
        let text = (cause + extent(now: now)).lines(width: room) + cure.advice.lines(width: room)
        let pasteable = cure.commandLines(width: foldsCommand ? width - 4 : .max)
        return [bullet + (text.first ?? "")] + Array(text.dropFirst()).indented(by: 2) + pasteable.indented(by: 4)
    }

    /// How many jobs wait and since when, for a lane or a credential. A destination's row says that already.
    private func extent(now: Date) -> String {
        let facts = [jobs.map { $0.of("job") }, since.map { "for " + $0.span(to: now) }].compactMap { $0 }
        return facts.isEmpty || (lane == nil && credential == nil) ? "" : " (\(facts.joined(separator: ", ")))"
    }
}
