import FoundationEssentials
import NetQueueJobs
import NetQueueWire
import Testing

@testable import NetQueueDaemon

@Suite struct StuckProblemsTests {
    @Test func anOutageIsReportedOnceWhateverItTurnsInto() {
        var problems = StuckProblems()
        func report(_ kinds: String..., at second: Int) -> [String] {
            let due = problems.update(
                kinds.map { StatusView.Problem(kind: $0, cause: "", cure: "") },
                at: QueueTime(microseconds: second * 1_000_000), date: Date(), stuckAfter: .seconds(60))
            problems.markReported(due)
            return due.map(\.kind)
        }
        #expect(report("offline", "failed", at: 0) == [])
        #expect(report("portal", "failed", at: 59) == [])
        #expect(report("untrusted", "failed", at: 60) == ["untrusted"])
        #expect(report("offline", at: 500) == [])
        #expect(report(at: 501) == [])
        #expect(report("offline", at: 502) == [])
        #expect(report("offline", at: 562) == ["offline"])
        #expect(problems.nextDue(stuckAfter: .seconds(60)) == nil)
    }
}
