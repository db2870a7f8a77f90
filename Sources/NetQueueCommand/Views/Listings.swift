import FoundationEssentials
import NetQueueCore
import NetQueueJobs
import NetQueueWire

// The smaller views: the cache, credentials, cookies and events.

extension CachePage {
    func grid(now: Date) -> Grid {
        Grid(
            columns: [
                .init(title: "STATE"), .init(title: "OFFLINE"), .init(title: "STATUS", expendability: 3),
                .init(title: "SIZE", isNumeric: true, expendability: 2),
                .init(title: "AGE", isNumeric: true, expendability: 1), .init(title: "IDENTITY", shrinksTo: 8),
                .init(title: "URL", shrinksTo: 28, holdsURLs: true),
            ],
            rows: entries.map { entry in
                [
                    entry.fresh ? Line("fresh", .good) : Line("stale", .warning),
                    entry.usableOffline ? Line("usable") : Line("no", .bad), Line(String(entry.status)),
                    Line(entry.size.asByteSize), Line(entry.storedAt.span(to: now)), Line(entry.identity ?? ""),
                    Line(entry.url),
                ]
            })
    }
}

extension CredentialList {
    func lines(now: Date, width: Int?) -> [Line] {
        let grid = Grid(
            columns: [
                .init(title: "NAME", shrinksTo: 20), .init(title: "KIND"), .init(title: "SET", expendability: 1),
                .init(title: "ORIGINS", shrinksTo: 24),
            ],
            rows: credentials.map { credential in
                [
                    Line(credential.name, credential.problem == nil ? .plain : .bad), Line(credential.kind),
                    Line(credential.updatedAt.map { $0.span(to: now) + " ago" } ?? ""),
                    Line(credential.origins.joined(separator: " ")),
                ]
            })
        let problems = credentials.flatMap { credential in
            credential.problem.map { "\(credential.name): \($0)".lines(width: width ?? .max, .bad) } ?? []
        }
        return [grid.lines(width: width), problems].paragraphs
    }
}

extension CookieList {
    func lines(now: Date, width: Int?) -> [Line] {
        Grid(
            columns: [
                .init(title: "NAME", shrinksTo: 16), .init(title: "DOMAIN", shrinksTo: 16),
                .init(title: "PATH", shrinksTo: 8), .init(title: "EXPIRES"),
            ],
            rows: cookies.map { [$0.name, $0.domain, $0.path, $0.expiresAt?.due(at: now) ?? ""].map { Line($0) } }
        ).lines(width: width)
    }
}

extension EventView {
    var line: Line {
        let time = Line(CivilTime(at).clock, .faint)
        if type == "gap" { return "\(time)  \("some events were missed", .warning)" }
        let word = state ?? type
        let label = JobState(rawValue: word)?.label ?? DestinationState(rawValue: word)?.label ?? Line(word)
        let details: [String?] = [
            id?.description, origin, group.map { "[\($0)]" }, lane.map { "lane " + $0 }, status.map(String.init),
            reason?.rawValue, error,
        ]
        return ([time, label.padded(to: 9)] + details.compactMap { $0.map { Line($0) } }).joined(by: "  ")
    }
}
