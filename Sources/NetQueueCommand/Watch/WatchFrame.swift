import NetQueueCore
import NetQueueWire

/// One picture of the live view: exactly `rows` lines, none wider than `columns`.
struct WatchFrame {
    /// From this width the selected job is shown beside the list instead of under it.
    private static let sideBySide = 150
    private static let briefRows = 4

    let state: WatchState
    let columns: Int
    let rows: Int

    var lines: [Line] {
        let body = state.page == .jobs ? overview : Array(document.dropFirst(min(state.scroll, scrollLimit)))
        return ([title] + body.filling(rows - 2) + [footer]).filling(rows).map { $0.truncated(to: columns) }
    }

    var scrollLimit: Int { max(0, document.count - (rows - 2)) }

    private var summary: StatusSummary { StatusSummary(status: state.status, width: columns) }

    private func detail(width: Int) -> JobDetail? {
        state.selected.map { JobDetail(job: $0, now: state.status.now, width: width) }
    }

    private var title: Line {
        let name = Line("netqueue", .strong).padded(to: 11)
        if let outage = state.outage { return name + Line("Reconnecting: \(outage)", .bad) }
        let paused = state.status.paused ? [Line("paused", .warning)] : []
        return name + (paused + summary.counts).joined(by: Line(" · ", .faint))
    }

    /// The text of a page that scrolls.
    private var document: [Line] {
        let lines = state.page == .detail ? detail(width: columns)?.lines ?? [] : summary.lines
        return [""] + lines.flatMap { $0.folded(to: columns) }
    }

    private var overview: [Line] {
        var top = [trends]
        if rows >= 20 { top += [summary.destinations(upTo: rows / 7), problems(upTo: rows / 10)] }
        let head = top.paragraphs + [""]
        let room = rows - 2 - head.count
        guard columns >= Self.sideBySide else {
            guard room >= Self.briefRows + 4 else { return head + list(width: columns, height: room) }
            let pane = [rule("Selected", hint: "enter opens", width: columns)] + (detail(width: columns)?.brief ?? [])
            return head + list(width: columns, height: room - Self.briefRows - 1) + pane
        }
        let paneWidth = columns * 2 / 5
        let listWidth = columns - paneWidth - 3
        let text = (detail(width: paneWidth)?.lines ?? []).flatMap { $0.folded(to: paneWidth) }
        let pane = ([rule("Selected", hint: "enter opens", width: paneWidth)] + text).filling(room)
        return head + zip(list(width: listWidth, height: room), pane).map { $0.padded(to: listWidth + 3) + $1 }
    }

    private var trends: [Line] {
        let trend = state.trend
        let series = [
            ("Delivered", trend.throughput, (trend.throughput.last ?? 0).perSecond),
            ("Backlog", trend.backlog, Int(trend.backlog.last ?? 0).grouped),
        ]
        return series.map { label, values, latest in
            "\(Line(label, .faint).padded(to: 11))\(Trend.sparkline(values, width: columns - 22))  \(latest)"
        }
    }

    private func problems(upTo limit: Int) -> [Line] {
        let all = state.status.problems
        return zip(1..., all.prefix(limit)).map { number, problem in
            let more = number == limit && all.count > limit ? Line("  +\(all.count - limit) more", .strong) : ""
            let (cause, room) = (problem.bullet + Line(problem.cause), columns - more.width)
            // Part of a command is worse than none.
            let whole: Line = "\(cause)  \(problem.command ?? "", .accent)"
            return (whole.width <= room ? whole : cause.truncated(to: room)) + more
        }
    }

    private func list(width: Int, height: Int) -> [Line] {
        let (listing, jobs) = (state.listing, state.jobs)
        var name = WatchState.Listing.scopes[listing.scope].title
        if !listing.cursors.isEmpty || state.nextCursor != nil { name += ", page \(listing.cursors.count + 1)" }
        let table = JobList.grid(jobs, now: state.status.now).lines(width: width - 2)
        guard let heading = table.first else {
            return [rule(name, hint: "tab changes", width: width), "  None."].filling(height)
        }

        let visible = max(1, height - 2)
        let first = max(0, min(state.selection - visible / 2, jobs.count - visible))
        let shown = table.dropFirst().enumerated().dropFirst(first).prefix(visible).map { index, row -> Line in
            index == state.selection ? Line("› " + row.text).padded(to: width).styled(.selected) : "  \(row)"
        }
        let top: [Line] = [
            rule("\(name), \(state.selection + 1) of \(jobs.count)", hint: "tab changes", width: width), "  \(heading)",
        ]
        return (top + shown).filling(height)
    }

    private func rule(_ name: String, hint: String, width: Int) -> Line {
        let rest = String(repeating: "─", count: max(0, width - name.count - hint.count - 8)) + " \(hint) ──"
        let line: Line = "\("──", .faint) \(name, .strong) \(rest, .faint)"
        return line.truncated(to: width)
    }

    private var footer: Line {
        if let id = state.confirming { return Line("Cancel \(id)? y for yes, any other key for no", .warning) }
        if let message = state.message { return message }
        let holding = state.selected?.state == .held ? "release" : "hold"
        let actions = [("r", "retry"), ("c", "cancel"), ("h", holding), ("p", "pause"), ("f", "flush")]
        var keys = [("q", "quit")]
        switch state.page {
        case .jobs: keys += actions + [("s", "problems")]
        case .detail: keys += [("esc", "back"), ("↑↓", "scroll")] + actions
        case .problems: keys += [("esc", "back"), ("↑↓", "scroll"), ("f", "flush")]
        }
        keys.append(("P", state.status.paused ? "resume all" : "pause all"))
        var hints = keys.map { key, meaning -> Line in "\(key, .strong) \(meaning, .faint)" }
        while hints.count > 1, hints.joined(by: "  ").width > columns { hints.removeLast() }
        return hints.joined(by: "  ")
    }
}

extension [Line] {
    /// Exactly this many lines.
    fileprivate func filling(_ count: Int) -> [Line] {
        Array(prefix(Swift.max(0, count))) + [Line](repeating: "", count: Swift.max(0, count - self.count))
    }
}

extension Line {
    /// The line broken wherever it meets the edge, as a terminal would break it.
    fileprivate func folded(to columns: Int) -> [Line] {
        guard width > columns else { return [self] }
        var rest = text[...]
        var lines: [Line] = []
        while !rest.isEmpty {
            let piece = rest.prefix(max(1, rest.prefix(columns: columns).count))
            lines.append(Line(String(piece)))
            rest = rest[piece.endIndex...]
        }
        return lines
    }
}
