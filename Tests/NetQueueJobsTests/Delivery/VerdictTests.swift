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
            verdict(.answered(status: 409)) { ($0.mayHaveBeenSeen, $0.inConflictFor) = (true, .seconds(299)) }
                == "retry")
        #expect(
            verdict(.answered(status: 409)) { ($0.mayHaveBeenSeen, $0.inConflictFor) = (true, .seconds(300)) }
                == "rejected")
    }

    @Test func onlyAPortalsFirstAnswerInARowIsFree() {
        #expect(verdict(.intercepted("", status: 302)) { $0.atMostOnce = true } == "wait")
        func again(_ status: Int?, attempt: Int = 1, atMostOnce: Bool = false) -> String {
            verdict(.intercepted("", status: status)) {
                $0.wasIntercepted = true
                $0.attempt = attempt
                $0.atMostOnce = atMostOnce
            }
        }
        #expect([again(nil), again(302), again(302, attempt: 40)] == ["wait", "retry", "exhausted"])
        #expect([again(302, atMostOnce: true), again(511, atMostOnce: true)] == ["uncertain", "retry"])
    }

    @Test(arguments: [
        (AnswerRule.Meaning.delivered, 500, "delivered", "delivered"), (.retry, 200, "retry", "uncertain"),
        (.retry, 303, "retry", "uncertain"), (.retry, 400, "retry", "retry"), (.rejected, 200, "rejected", "rejected"),
        (.rejected, 409, "rejected", "rejected"), (.login, 200, "rejected", "rejected"),
        (.pause, 410, "retry", "retry"), (.pause, 200, "retry", "uncertain"),
    ])
    func aRuleComesBeforeTheStatus(means: AnswerRule.Meaning, status: Int, usually: String, atMostOnce: String) {
        let outcome = Outcome.answered(status: status, rule: AnswerRule(status: status, means: means))
        var policy = RetryPolicy()
        policy.successOn = [status]
        #expect(verdict(outcome, policy: policy) { $0.mayHaveBeenSeen = true } == usually)
        #expect(verdict(outcome, policy: policy) { $0.atMostOnce = true } == atMostOnce)
    }

    @Test func aStatusThatMayFollowTheWorkIsNeverRetriedAtMostOnce() {
        var policy = RetryPolicy()
        policy.retryOn = [202, 303]
        for status in policy.retryOn {
            #expect(verdict(.answered(status: status), policy: policy) { $0.atMostOnce = true } == "uncertain")
        }
    }

    @Test func aJobsOwnStatusesComeFirst() {
        var (policy, options) = (RetryPolicy(), JobOptions())
        (policy.successOn, options.retryOn, options.successOn) = ([404], [404], [500])
        #expect(verdict(.answered(status: 404), policy: policy.applying(options)) == "retry")
        #expect(verdict(.answered(status: 500), policy: policy.applying(options)) == "delivered")
    }
}
