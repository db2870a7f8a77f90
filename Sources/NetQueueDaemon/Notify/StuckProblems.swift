import FoundationEssentials
import NetQueueCore
import NetQueueJobs
import NetQueueWire

/// Keeps track of how long each problem has lasted, and of which have been reported. It does no I/O.
struct StuckProblems {
    /// What makes two findings the same problem.
    private struct Subject: Hashable {
        /// A server that goes from one of these to another has not recovered in between.
        private static let outages: Set = [
            "offline", "untrusted", "portal", "failing", "throttled", "retrying", "silent", "slow",
        ]

        var kind: String
        var names: [String?]

        init(_ problem: StatusView.Problem) {
            kind = Self.outages.contains(problem.kind) ? "outage" : problem.kind
            names = [problem.destination, problem.lane, problem.credential]
        }
    }

    private var known: [Subject: (since: QueueTime, isReported: Bool)] = [:]

    /// Takes in the problems as they are at `now`, which the wall clock calls `date`, and returns those to report.
    mutating func update(_ problems: [StatusView.Problem], at now: QueueTime, date: Date, stuckAfter: Duration)
        -> [StatusView.Problem]
    {
        // Failed jobs are reported as they fail.
        let problems = problems.filter { $0.kind != "failed" }
        let earlier = exchange(&known, with: [:])
        for problem in problems where known[Subject(problem)] == nil {
            let age = problem.since.map { max(0, date.milliseconds - $0.milliseconds) } ?? 0
            known[Subject(problem)] = earlier[Subject(problem)] ?? (now - .milliseconds(age), false)
        }
        return problems.filter { known[Subject($0)].map { !$0.isReported && $0.since + stuckAfter <= now } ?? false }
    }

    mutating func markReported(_ problems: [StatusView.Problem]) {
        for problem in problems { known[Subject(problem)]?.isReported = true }
    }

    /// When the next problem will have lasted long enough, unless it ends first.
    func nextDue(stuckAfter: Duration) -> QueueTime? {
        known.values.filter { !$0.isReported }.map { $0.since + stuckAfter }.min()
    }
}
