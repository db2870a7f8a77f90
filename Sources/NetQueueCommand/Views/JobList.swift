import FoundationEssentials
import NetQueueCore
import NetQueueJobs
import NetQueueWire

/// Jobs, one to a row.
enum JobList {
    static func grid(_ jobs: [JobView], now: Date) -> Grid {
        Grid(
            columns: [
                .init(title: "ID"), .init(title: "STATE"), .init(title: "AGE", isNumeric: true, expendability: 2),
                .init(title: "TRIES", isNumeric: true, expendability: 4), .init(title: "RESULT", expendability: 1),
                .init(title: "LANE", shrinksTo: 8, expendability: 3),
                .init(title: "REQUEST", shrinksTo: 30, holdsURLs: true),
            ],
            rows: jobs.map { job in
                [
                    Line(job.id.description), job.state.label, Line(age(of: job, now: now)), "\(job.attempts)",
                    result(of: job, now: now), Line(job.lane ?? ""), "\(job.method) \(job.target)",
                ]
            })
    }

    /// In one unit, which keeps it one word.
    private static func age(of job: JobView, now: Date) -> String {
        String(job.createdAt.span(to: now).prefix { $0 != " " })
    }

    private static func result(of job: JobView, now: Date) -> Line {
        let next = job.state == .waiting ? job.nextAttemptAt.flatMap { $0 > now ? $0.due(at: now) : nil } : nil
        let status = job.response?.status ?? job.history.last?.status
        let words = [status.map(String.init), job.reason?.rawValue, next]
        return Line(words.compactMap { $0 }.joined(separator: " "))
    }
}
