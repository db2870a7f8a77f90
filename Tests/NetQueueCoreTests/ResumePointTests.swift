import FoundationEssentials
import NetQueueCore
import Testing

@Suite struct ResumePointTests {
    let monday = "Mon, 01 Jan 2024 00:00:00 GMT"
    let tuesday = "Tue, 02 Jan 2024 00:00:00 GMT"

    func response(_ status: Int, _ headers: Headers, length: Int = 10) -> RawResponse {
        RawResponse(status: status, headers: headers, body: RawBody(Data(count: length)))
    }

    @Test func onlyAStrongValidatorAllowsResuming() {
        #expect(ResumePoint(response(200, ["ETag": #""a""#]))?.validator == #""a""#)
        #expect(ResumePoint(response(200, ["Last-Modified": monday, "Date": tuesday]))?.validator == monday)
        #expect(ResumePoint(response(200, ["ETag": #"W/"a""#, "Last-Modified": monday, "Date": tuesday])) == nil)
        #expect(ResumePoint(response(200, ["Last-Modified": monday, "Date": monday])) == nil)
        #expect(ResumePoint(response(200, ["Last-Modified": monday])) == nil)
        #expect(ResumePoint(response(202, ["ETag": #""a""#])) == nil)
    }

    @Test func onlyTheRestOfTheSameVersionIsAppended() throws {
        let point = try #require(ResumePoint(response(200, ["ETag": #""a""#])))
        func decision(_ range: String, tag: String = #""a""#, length: Int) -> ResumePoint.Decision {
            point.decision(on: response(206, ["ETag": tag, "Content-Range": range], length: length), from: 4)
        }
        #expect(decision("bytes 4-9/10", length: 6) == .append(skipping: 0, total: 10))
        #expect(decision("bytes 2-5/10", length: 4) == .append(skipping: 2, total: 10))
        #expect(decision("bytes 4-9/10", tag: #""b""#, length: 6) == .startAgain)
        #expect(decision("bytes 5-9/10", length: 5) == .startAgain)
        #expect(decision("bytes 0-3/10", length: 4) == .startAgain)
        #expect(decision("bytes 4-10/11", length: 7) == .startAgain)
        #expect(decision("bytes 4-9/10", length: 10) == .startAgain)
        #expect(point.decision(on: response(200, ["ETag": #""a""#]), from: 4) == .replace)
        #expect(point.decision(on: response(416, [:]), from: 4) == .startAgain)
        #expect(point.decision(on: response(503, [:]), from: 4) == .unrelated)
    }
}
