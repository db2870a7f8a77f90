import NetQueueCore
import Testing

@Suite struct SendHistoryTests {
    private func mayHaveActed(after events: SendHistory.Event...) -> Bool {
        events.reduce(into: SendHistory()) { $0.record($1) }.serverMayHaveActed
    }

    @Test func onlyASendRaisesDoubt() {
        #expect(!mayHaveActed())
        #expect(!mayHaveActed(after: .connecting))
        #expect(mayHaveActed(after: .connecting, .sendStarted))
    }

    @Test(arguments: SendHistory.Refusal.allCases) func refusalClearsItsOwnSend(refusal: SendHistory.Refusal) {
        #expect(!mayHaveActed(after: .sendStarted, .refused(refusal)))
        #expect(!mayHaveActed(after: .sendStarted, .refused(refusal), .connecting, .sendStarted, .refused(refusal)))
    }

    @Test(arguments: SendHistory.Refusal.allCases) func refusalClearsNoOtherSend(refusal: SendHistory.Refusal) {
        #expect(mayHaveActed(after: .sendStarted, .sendStarted, .refused(refusal), .refused(refusal)))
        #expect(mayHaveActed(after: .sendStarted, .connecting, .refused(refusal)))
        #expect(mayHaveActed(after: .connecting, .refused(refusal), .sendStarted))
        #expect(mayHaveActed(after: .sendStarted, .refused(refusal), .sendStarted))
    }

    @Test(arguments: SendHistory.Refusal.allCases) func responseOutweighsARefusal(refusal: SendHistory.Refusal) {
        #expect(mayHaveActed(after: .sendStarted, .responseBegan, .refused(refusal)))
        #expect(mayHaveActed(after: .sendStarted, .refused(refusal), .responseBegan))
    }
}
