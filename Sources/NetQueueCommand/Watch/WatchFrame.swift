import NetQueueWire

/// Lays out one frame of the live view from a ``WatchState``: exactly `rows` lines, none wider than `columns`.
struct WatchFrame {
    /// From this width the selected job is shown beside the list instead of under it.
    private static let sideBySide = 150
    private static let briefRows = 4

    let state: WatchState
    let columns: Int
    let rows: Int

    var lines: [TextLine] {
        let body = state.mode == .jobs ? overview : Array(document.dropFirst(min(state.scroll, scrollLimit)))
        return ([title] + body.resized(to: rows - 2) + [footer]).resized(to: rows).map { $0.truncated(to: columns) }
    }

    var scrollLimit: Int { max(0, document.count - (rows - 2)) }

    private var summary: StatusSummary { StatusSummary(status: state.status, width: columns) }

    private func detail(width: Int) -> JobDetail? {
        state.selected.map { JobDetail(job: $0, now: state.status.now, width: width) }
    }

    private var title: TextLine {
        let name = TextLine("netqueue", .strong).padded(to: 11)
        if let outage = state.outage { return name + TextLine("Reconnecting: \(outage)", .bad) }
        let paused = state.status.paused ? [TextLine("paused", .warning)] : []
        let link = state.status.link.flatMap { $0.metered ? [$0.state] : nil } ?? []
        return name + (paused + link + summary.counts + summary.batches).joined(by: TextLine(" · ", .faint))
    }

    /// The scrollable text of the detail and problems modes.
    private var document: [TextLine] {
        let lines = state.mode == .detail ? detail(width: columns)?.lines ?? [] : summary.lines
        return [""] + lines.flatMap { $0.folded(to: columns) }
    }

    private var overview: [TextLine] {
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
        let pane = ([rule("Selected", hint: "enter opens", width: paneWidth)] + text).resized(to: room)
        return head + zip(list(width: listWidth, height: room), pane).map { $0.padded(to: listWidth + 3) + $1 }
    }

    private var trends: [TextLine] {
        let trend = state.trend
        let series = [
            ("Delivered", trend.throughput, (trend.throughput.last ?? 0).perSecond),
            ("Backlog", trend.backlog, Int(trend.backlog.last ?? 0).grouped),
        ]
        return series.map { label, values, latest in
            "\(TextLine(label, .faint).padded(to: 11))\(Trend.sparkline(values, width: columns - 22))  \(latest)"
        }
    }

    private func problems(upTo limit: Int) -> [TextLine] {
        let all = state.status.problems
        return zip(1..., all.prefix(limit)).map { number, problem in
            let more = number == limit && all.count > limit ? TextLine("  +\(all.count - limit) more", .strong) : ""
            let cause = problem.bullet + TextLine(problem.cause)
            let room = columns - more.width
            // The command is shown only if all of it fits, because a truncated one is unsafe to paste.
            let whole: TextLine = "\(cause)  \(problem.command ?? "", .accent)"
            return (whole.width <= room ? whole : cause.truncated(to: room)) + more
        }
    }

    private func list(width: Int, height: Int) -> [TextLine] {
        let listing = state.listing
        let jobs = state.jobs
        var name = WatchState.Listing.scopes[listing.scope].title
        if !listing.cursors.isEmpty || state.nextCursor != nil { name += ", page \(listing.cursors.count + 1)" }
        let table = JobList.table(jobs, now: state.status.now).lines(width: width - 2)
        guard let heading = table.first else {
            return [rule(name, hint: "tab changes", width: width), "  None."].resized(to: height)
        }

        let visible = max(1, height - 2)
        let first = max(0, min(state.selection - visible / 2, jobs.count - visible))
        let shown = table.dropFirst().enumerated().dropFirst(first).prefix(visible).map { index, row -> TextLine in
            index == state.selection ? TextLine("› " + row.text).padded(to: width).styled(.selected) : "  \(row)"
        }
        let top: [TextLine] = [
            rule("\(name), \(state.selection + 1) of \(jobs.count)", hint: "tab changes", width: width), "  \(heading)",
        ]
        return (top + shown).resized(to: height)
    }

    private func rule(_ name: String, hint: String, width: Int) -> TextLine {
        let rest = String(repeating: "─", count: max(0, width - name.count - hint.count - 8)) + " \(hint) ──"
        let line: TextLine = "\("──", .faint) \(name, .strong) \(rest, .faint)"
        return line.truncated(to: width)
    }

    private var footer: TextLine {
        if let id = state.confirming { return TextLine("Cancel \(id)? y for yes, any other key for no", .warning) }
        if let message = state.message { return message }
        let holding = state.selected?.state == .held ? "release" : "hold"
        let actions = [("r", "retry"), ("c", "cancel"), ("h", holding), ("p", "pause"), ("f", "flush")]
        var keys = [("q", "quit")]
        switch state.mode {
        case .jobs: keys += actions + [("s", "problems")]
        case .detail: keys += [("esc", "back"), ("↑↓", "scroll")] + actions
        case .problems: keys += [("esc", "back"), ("↑↓", "scroll"), ("f", "flush")]
        }
        keys.append(("P", state.status.paused ? "resume all" : "pause all"))
        var hints = keys.map { key, meaning -> TextLine in "\(key, .strong) \(meaning, .faint)" }
        while hints.count > 1, hints.joined(by: "  ").width > columns { hints.removeLast() }
        return hints.joined(by: "  ")
    }
}
