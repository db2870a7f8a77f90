import FoundationEssentials
import NetQueueCore
import NetQueueJobs
import NetQueueWire

/// The table of `netqueue list` and of the live view, with one row for each job.
enum JobList {
    static func table(_ jobs: [JobView], now: Date) -> TextTable {
        TextTable(
            columns: [
                .init(title: "ID"), .init(title: "STATE"), .init(title: "AGE", isNumeric: true, dropOrder: 2),
                .init(title: "TRIES", isNumeric: true, dropOrder: 4), .init(title: "RESULT", dropOrder: 1),
                .init(title: "LANE", shrinksTo: 8, dropOrder: 3),
                .init(title: "REQUEST", shrinksTo: 30, holdsURLs: true),
            ],
            rows: jobs.map { job in
                // Only the largest unit, such as "3h", so that the cell is one word.
                let age = String(job.createdAt.elapsed(until: now).prefix { $0 != " " })
                return [
                    TextLine(job.id.description), job.state.label, TextLine(age), "\(job.attempts)",
                    result(of: job, now: now), TextLine(job.lane ?? ""), "\(job.method) \(job.target)",
                ]
            })
    }

    private static func result(of job: JobView, now: Date) -> TextLine {
        let next = job.state == .waiting ? job.nextAttemptAt.flatMap { $0 > now ? $0.due(at: now) : nil } : nil
        if !job.state.hasEnded, let progress = job.progress, progress.done > 0 {
            return TextLine(([progress.share] + progress.pace + [next].compactMap(\.self)).joined(separator: " "))
        }
        let status = job.response?.status ?? job.history.last?.status
        let words = [status.map(String.init), job.reason?.rawValue, next]
        return TextLine(words.compactMap { $0 }.joined(separator: " "))
    }
}

/// The text of `netqueue show`, and of the live view's pane for the selected job.
struct JobDetail {
    private static let labelWidth = 12

    let job: JobView
    let now: Date
    let width: Int

    var lines: [TextLine] {
        let sections = [request, timeline, response].map { labelled($0, labelWidth: Self.labelWidth) }
        return ([[job.headline] + (job.note?.lines(width: width) ?? [])] + sections).paragraphs
    }

    /// A summary of a few lines, for the small pane.
    var brief: [TextLine] {
        let lane: [TextLine] = job.lane.map { ["lane \($0)"] } ?? []
        let first = ([job.headline, TextLine(job.attempts.pluralized("attempt"))] + lane).joined(
            by: TextLine(" · ", .faint))
        let note = job.note?.lines(width: width) ?? []
        return [first, "\(job.method) \(job.url)"] + progress + note + job.history.suffix(1).flatMap(attempt)
    }

    private var progress: [TextLine] {
        guard job.state != .delivered, job.state != .cancelled, let progress = job.progress else { return [] }
        return [TextLine(progress.summary)]
    }

    private var request: [(label: String, values: [TextLine])] {
        let options: [TextLine] = job.options.sorted { $0.key < $1.key }.map {
            $1 == "true" ? TextLine($0) : "\($0) \($1)"
        }
        return [
            ("Request", wrapped("\(job.method) \(job.url)")),
            ("Target", job.target == job.url ? [] : wrapped(job.target)),
            ("Headers", headers(job.headers)),
            ("Body", job.bodySize == 0 ? [] : [TextLine(job.bodySize.asByteSize)]),
            ("Key", wrapped(job.key)), ("Batch", batch), ("Lane", wrapped(job.lane)), ("Group", wrapped(job.group)),
            ("Credential", wrapped(job.credential)),
            ("Options", options.flowed(width: width - Self.labelWidth)),
        ]
    }

    private var batch: [TextLine] {
        guard let batch = job.batch else { return [] }
        return wrapped("\(batch.jobs.pluralized("job")), led by \(batch.leader)")
            + wrapped(batch.key.map { "key " + $0 })
    }

    private var timeline: [(label: String, values: [TextLine])] {
        var attempts = job.history.map(attempt)
        let unlisted = job.attempts - job.history.count
        if unlisted > 0, !attempts.isEmpty {
            attempts.insert([TextLine("and \(unlisted.grouped) more", .faint)], at: 1)
        }
        return [
            ("Accepted", [job.createdAt.described(at: now)]),
            ("Progress", progress),
            ("Attempts", attempts.isEmpty ? ["none"] : Array(attempts.joined())),
            ("Next try", job.nextAttemptAt.map { [$0.described(at: now)] } ?? []),
            ("Ended", job.endedAt.map { [$0.described(at: now)] } ?? []),
        ]
    }

    private var response: [(label: String, values: [TextLine])] {
        guard let response = job.response else { return [] }
        let size = (response.size ?? 0).asByteSize + (response.truncated == true ? ", cut short" : "")
        let body: [TextLine] =
            (response.size ?? 0) > 0 ? ["\(size); see \("netqueue response \(job.id)", .accent)"] : []
        return [
            ("Response", [TextLine(String(response.status))]), ("Headers", headers(response.headers)), ("Body", body),
        ]
    }

    private func attempt(_ attempt: JobView.Attempt) -> [TextLine] {
        let time = attempt.at.described(at: now)
        let outcome = [attempt.status.map(String.init), attempt.error].compactMap { $0 }.joined(separator: " ")
        let whole: TextLine = "\(time)  \(outcome)"
        if Self.labelWidth + whole.width <= width { return [whole] }
        return [time] + outcome.lines(width: width - Self.labelWidth - 2).indented(by: 2)
    }

    private func headers(_ pairs: [[String]]?) -> [TextLine] {
        (pairs ?? []).flatMap { wrapped($0.joined(separator: ": ")) }
    }

    /// A value with a long URL or token is not wrapped, so that it can be searched for and copied.
    private func wrapped(_ text: String?) -> [TextLine] {
        guard let text else { return [] }
        let room = width - Self.labelWidth
        let hasLongWord = text.split(separator: " ").contains { $0.columns > room }
        return hasLongWord || text.columns <= room ? [TextLine(text)] : text.lines(width: room)
    }
}

extension JobView.Progress {
    /// As "12 MiB of 48 MiB (25%), 1.2 MiB/s, 30s left".
    var summary: String { ([amount] + pace).joined(separator: ", ") }

    var amount: String { total.map { "\(done.asByteSize) of \($0.asByteSize) (\(share))" } ?? share }

    /// A percentage, or the bytes if the total is not known.
    var share: String {
        guard let total, total > 0 else { return done.asByteSize }
        return "\(Int(max(0, min(1, Double(done) / Double(total))) * 100))%"
    }

    /// The rate and the time left, as far as they are known.
    var pace: [String] {
        let left = secondsLeft.map { min(Duration.seconds($0), .longest).roughText + " left" }
        return [rate.map { $0.asByteSize + "/s" }, left].compactMap(\.self)
    }
}

extension JobView {
    var isDownload: Bool { options[JobOption.download.field] != nil }

    /// As "k3f9x2m7qa1d5 failed (rejected)".
    var headline: TextLine { "\(id.description, .strong) \(state.label)\(reason.map { " (\($0.rawValue))" } ?? "")" }

    /// The error for a command that waited for this job. Nil if the job was delivered.
    var failure: CommandError? {
        let why = (reason.map { " (\($0.rawValue))" } ?? "") + (note.map { ": \($0)" } ?? "")
        return switch state {
        case .delivered: nil
        case .failed: CommandError(.failed, "job \(id) failed\(why)", hint: "See `netqueue show \(id)`.")
        case .cancelled: CommandError(.failed, "job \(id) was cancelled\(why)")
        case .waiting, .running, .held:
            CommandError(
                .tryLater, "job \(id) is still \(state)\(why)", hint: "It stays queued. See `netqueue wait \(id)`.")
        }
    }
}
