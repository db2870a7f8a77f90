import NetQueueCore
import Testing

@testable import NetQueueJobs

@Suite struct VerdictTests {
    private func verdict(
        _ outcome: Outcome, policy: RetryPolicy = RetryPolicy(),
        _ edit: (inout RetryPolicy.Circumstances) -> Void = { _ in }
    ) -> String {
        var job = RetryPolicy.Circumstances()
        edit(&job)
        return switch policy.verdict(on: outcome, job) {
        case .delivered: "delivered"
        case .retry: "retry"
        case .wait: "wait"
        case .failed(let reason, _): reason.rawValue
        }
    }

    @Test(arguments: [
        ([200, 204, 299], "delivered", "delivered"), ([408, 425, 429], "retry", "retry"),
        ([500, 502, 503, 599], "retry", "uncertain"),
        ([302, 304, 400, 401, 404, 409, 501, 505], "rejected", "rejected"),
    ])
    func statuses(_ statuses: [Int], usually: String, atMostOnce: String) {
        for status in statuses {
            #expect(verdict(.answered(status: status)) == usually)
            #expect(verdict(.answered(status: status)) { $0.atMostOnce = true } == atMostOnce)
        }
    }

    @Test func onlyAttemptsThatMayHaveBeenSeenRunOut() {
        #expect(verdict(.unanswered("")) { $0.attempt = 39 } == "retry")
        #expect(verdict(.unanswered("")) { $0.attempt = 40 } == "exhausted")
        for outcome in [Outcome.unreachable(.offline, ""), .loginNeeded(""), .intercepted("")] {
            #expect(verdict(outcome) { ($0.attempt, $0.atMostOnce) = (40, true) } == "wait")
        }
    }

    @Test func aConflictIsRetriedForFiveMinutesIfTheKeyMayBeKnown() {
        #expect(
            verdict(.answered(status: 409)) { ($0.mayBeKnown, $0.inConflictFor) = (true, .seconds(299)) } == "retry")
        #expect(
            verdict(.answered(status: 409)) { ($0.mayBeKnown, $0.inConflictFor) = (true, .seconds(300)) } == "rejected")
    }

    @Test func aRedirectIsNoPortalIfOthersGetThrough() {
        #expect(verdict(.intercepted("", redirect: 302)) == "wait")
        #expect(verdict(.intercepted("", redirect: 302)) { $0.othersGetThrough = true } == "rejected")
    }

    @Test func aJobsOwnStatusesComeFirst() {
        var (policy, options) = (RetryPolicy(), JobOptions())
        (policy.successOn, options.retryOn, options.successOn) = ([404], [404], [500])
        #expect(verdict(.answered(status: 404), policy: policy.applying(options)) == "retry")
        #expect(verdict(.answered(status: 500), policy: policy.applying(options)) == "delivered")
    }
}
