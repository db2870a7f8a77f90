import FoundationEssentials
import NetQueueCore
import NetQueueTesting
import Testing

@Suite struct AnswerRuleTests {
    /// Sends a request with the rules, and returns what they make of the answer and the body that its reader gets.
    private func judge(_ response: RawResponse, by rules: AnswerRule...) async throws -> (means: String, body: Data) {
        var request = RawRequest(.post, try RawURL("http://shop.example/sales"))
        request.answerRules = rules
        let answer = try await RequestExecutor(transport: FakeTransport { _ in response }).send(request)
        return (answer.rule?.means.rawValue ?? "nothing", try await answer.body.collect(upTo: .max))
    }

    private func streamed(_ text: String) -> RawResponse {
        let bytes = Data(text.utf8)
        let pieces = stride(from: 0, to: bytes.count, by: 70_000).map {
            RawBody(Data(bytes.dropFirst($0).prefix(70_000)))
        }
        return RawResponse(status: 200, body: RawBody(stream: JoinedStream(pieces)))
    }

    @Test func everyConditionMustHoldAndTheFirstMatchDecides() async throws {
        let response = RawResponse(status: 200, headers: ["X-State": "very busy"], text: #"{"ok":false,"n":1.0}"#)
        let misses = [
            AnswerRule(status: 201, json: ["/ok": false], means: .retry),
            AnswerRule(json: ["/ok": false, "/n": 2], means: .retry),
            AnswerRule(json: ["/ok": "false"], means: .retry), AnswerRule(json: ["/missing": .null], means: .retry),
            AnswerRule(body: "OK", means: .retry), AnswerRule(headers: ["X-State": "idle"], means: .retry),
            AnswerRule(headers: ["X-Other": ""], means: .retry),
        ]
        let hit = AnswerRule(
            status: [200, 202], json: ["/ok": false, "/n": 1], body: "ok", headers: ["x-state": "busy"], means: .pause)
        for miss in misses {
            #expect(try await judge(response, by: miss, hit, AnswerRule(status: 200, means: .login)).means == "pause")
        }
    }

    @Test func rulesSeeTheFirstMiBAndTheReaderGetsEverything() async throws {
        let filler = String(repeating: "1234567,", count: 400_000)
        let text = #"{"ok":false,"early":"needle","rows":[\#(filler)0],"late":"haystack"}"#
        for (rule, expected) in [
            (AnswerRule(json: ["/ok": false], means: .retry), "retry"),
            (AnswerRule(body: "needle", means: .retry), "retry"),
            (AnswerRule(json: ["/late": "haystack"], means: .retry), "nothing"),
            (AnswerRule(body: "haystack", means: .retry), "nothing"),
        ] {
            let (means, body) = try await judge(streamed(text), by: rule)
            #expect(means == expected && body == Data(text.utf8))
        }
    }

    @Test func aFaultyDocumentIsReadAsFarAsItGoes() async throws {
        let rule = AnswerRule(json: ["/ok": false], means: .retry)
        let latin1 = RawResponse(status: 200, body: RawBody(Data(#"{"m":""#.utf8 + [0xFC] + #"","ok":false}"#.utf8)))
        #expect(try await judge(latin1, by: rule).means == "retry")
        #expect(try await judge(streamed(#"{"ok":false,"m":NaN}"#), by: rule).means == "retry")
        #expect(try await judge(streamed(#"<p>{"ok":false}</p>"#), by: rule).means == "nothing")
    }

    @Test func onlyProofSaysThatTheServerDidNotAct() {
        let acted = [200, 204, 301, 302, 303, 500, 503].map { AttemptEvidence.answer(status: $0).mayHaveActed }
        let didNot = [307, 308, 400, 408, 429, 511].map { AttemptEvidence.answer(status: $0).mayHaveActed }
        #expect(!acted.contains(false) && !didNot.contains(true))
        #expect(AttemptEvidence.answer(status: 404, followsWrite: true).mayHaveActed)
        #expect(!AttemptEvidence.answer(status: 503, rule: AnswerRule(status: 503, means: .offline)).mayHaveActed)
    }
}
