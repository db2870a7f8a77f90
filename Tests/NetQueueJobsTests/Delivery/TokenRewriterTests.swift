import FoundationEssentials
import NetQueueCore
import NetQueueJobs
import Testing

struct TokenRewriterTests {
    private func rewriter(_ values: [String: JSON], isWhole: Bool = false, isText: Bool = false) -> TokenRewriter {
        TokenRewriter(
            values.map { token, value in
                var substitution = Substitution(token: token, job: JobID(sequence: 1, nonce: 1), source: .pointer(""))
                substitution.isWhole = isWhole
                substitution.isText = isText
                return (substitution, value)
            })
    }

    private func rewrite(_ json: String, by rewriter: TokenRewriter) throws -> String {
        String(decoding: try rewriter.rewrite(json: Data(json.utf8)), as: UTF8.self)
    }

    @Test func aValueKeepsItsTypeAndIsEscapedForItsPlace() throws {
        let values = rewriter(["n1": 7, "s1": "a/\"b\" n1", "n12": ["x": true]])
        #expect(
            try rewrite(#"{"n1": "n1", "b":["s1", "see s1!", "n12"] }"#, by: values)
                == #"{"7": 7, "b":["a/\"b\" n1", "see a/\"b\" n1!", {"x":true}] }"#)
        #expect(try values.rewrite(target: "/t/s1.json?a=n1,n1") == "/t/a%2F%22b%22%20n1.json?a=7,7")
        #expect(try values.rewrite(headers: ["X": "is n1"]) == ["X": "is 7"])
        #expect(try rewrite(#"["n1"]"#, by: rewriter(["n1": 7], isText: true)) == #"["7"]"#)
    }

    @Test func aWholeTokenLeavesOtherTextAlone() throws {
        let values = rewriter(["800": 7], isWhole: true)
        #expect(
            try rewrite(#"[800, "800", 8001, -800, 800.0, "no 800", "/t/800", "\"800"]"#, by: values)
                == #"[7, "7", 8001, -800, 800.0, "no 800", "/t/7", "\"800"]"#)
        #expect(try values.rewrite(target: "/800/8000?in=800%2C800&x=a800") == "/7/8000?in=7%2C7&x=a800")
    }

    @Test(arguments: ["", ".", "..", JSON.null])
    func aValueThatWouldNameAnotherResourceIsRefused(value: JSON) {
        #expect(throws: InputError.self) { try rewriter(["t1": value]).rewrite(target: "/todos/t1") }
    }

    @Test func aValueCannotAddAHeader() {
        #expect(throws: InputError.self) { try rewriter(["t1": "a\r\nB: c"]).rewrite(headers: ["A": "t1"]) }
    }
}
