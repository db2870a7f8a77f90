import FoundationEssentials
import NetQueueCore
import NetQueueJobs
import NetQueueWire

/// `netqueue show`, and the live view's pane for the selected job.
struct JobDetail {
    private static let labelWidth = 12

    let job: JobView
    let now: Date
    let width: Int

    var lines: [Line] {
        let sections = [request, course, response].map { labelled($0, labelWidth: Self.labelWidth) }
        return ([[job.headline] + (job.note?.lines(width: width) ?? [])] + sections).paragraphs
    }

    /// What matters most, for a pane of a few lines.
    var brief: [Line] {
        let lane: [Line] = job.lane.map { ["lane \($0)"] } ?? []
        let first = ([job.headline, Line(job.attempts.of("attempt"))] + lane).joined(by: Line(" · ", .faint))
        let note = job.note?.lines(width: width) ?? []
        return [first, "\(job.method) \(job.url)"] + note + job.history.suffix(1).flatMap(attempt)
    }

    private var request: [(label: String, values: [Line])] {
        let options: [Line] = job.options.sorted { $0.key < $1.key }.map { $1 == "true" ? Line($0) : "\($0) \($1)" }
        return [
            ("Request", wrapped("\(job.method) \(job.url)")),
            ("Target", job.target == job.url ? [] : wrapped(job.target)),
            ("Headers", headers(job.headers)),
            ("Body", job.bodySize == 0 ? [] : [Line(job.bodySize.asByteSize)]),
            ("Key", wrapped(job.key)), ("Lane", wrapped(job.lane)), ("Group", wrapped(job.group)),
            ("Credential", wrapped(job.credential)),
            ("Options", options.flowed(width: width - Self.labelWidth)),
        ]
    }

    private var course: [(label: String, values: [Line])] {
        var attempts = job.history.map(attempt)
        let unlisted = job.attempts - job.history.count
        if unlisted > 0, !attempts.isEmpty { attempts.insert([Line("and \(unlisted.grouped) more", .faint)], at: 1) }
        return [
            ("Accepted", [job.createdAt.described(at: now)]),
            ("Attempts", attempts.isEmpty ? ["none"] : Array(attempts.joined())),
            ("Next try", job.nextAttemptAt.map { [$0.described(at: now)] } ?? []),
            ("Ended", job.endedAt.map { [$0.described(at: now)] } ?? []),
        ]
    }

    private var response: [(label: String, values: [Line])] {
        guard let response = job.response else { return [] }
        let size = (response.size ?? 0).asByteSize + (response.truncated == true ? ", cut short" : "")
        let body: [Line] = (response.size ?? 0) > 0 ? ["\(size); see \("netqueue response \(job.id)", .accent)"] : []
        return [("Response", [Line(String(response.status))]), ("Headers", headers(response.headers)), ("Body", body)]
    }

    private func attempt(_ attempt: JobView.Attempt) -> [Line] {
        let time = attempt.at.described(at: now)
        let outcome = [attempt.status.map(String.init), attempt.error].compactMap { $0 }.joined(separator: " ")
        let whole: Line = "\(time)  \(outcome)"
        if Self.labelWidth + whole.width <= width { return [whole] }
        return [time] + outcome.lines(width: width - Self.labelWidth - 2).indented(by: 2)
    }

    private func headers(_ pairs: [[String]]?) -> [Line] {
        (pairs ?? []).flatMap { wrapped($0.joined(separator: ": ")) }
    }

    /// A long URL or token is left whole for the terminal to fold, so that it can be searched for and copied.
    private func wrapped(_ text: String?) -> [Line] {
        guard let text else { return [] }
        let room = width - Self.labelWidth
        let hasLongWord = text.split(separator: " ").contains { $0.columns > room }
        return hasLongWord || text.columns <= room ? [Line(text)] : text.lines(width: room)
    }
}

extension JobView {
    /// As "k3f9x2m7qa1d5 failed (rejected)".
    var headline: Line { "\(id.description, .strong) \(state.label)\(reason.map { " (\($0.rawValue))" } ?? "")" }
}
