import FoundationEssentials
import NetQueueCore
import Testing

@Suite struct TimeTests {
    private let moment = Date(timeIntervalSince1970: 784_111_777)

    @Test(arguments: ["Sun, 06 Nov 1994 08:49:37 GMT", "Sunday, 06-Nov-94 08:49:37 GMT", "Sun Nov  6 08:49:37 1994"])
    func httpDateHasThreeForms(text: String) {
        #expect(HTTPDate.parse(text) == moment)
        #expect(HTTPDate.format(moment) == "Sun, 06 Nov 1994 08:49:37 GMT")
    }

    @Test(arguments: [
        "", "0", "Sun, 31 Feb 1994 08:49:37 GMT", "Sun, 06 Nov 1994 24:49:37 GMT", "Sun, 06 Nov 1994 08:49:37 CET",
    ])
    func looseHTTPDateIsRefused(text: String) { #expect(HTTPDate.parse(text) == nil) }

    @Test(arguments: ["1994-11-06T08:49:37Z", "1994-11-06 09:49:37.000+01:00", "1994-11-06t03:19:37-0530"])
    func zonesAreHonoured(text: String) throws {
        #expect(try RFC3339.parse(text) == moment)
        #expect(RFC3339.format(moment + 0.25) == "1994-11-06T08:49:37.250Z")
    }

    @Test(arguments: ["1994-11-06T08:49:37", "1994-13-06T08:49Z", "1994-02-29T08:49Z", "1994-11-06T08:49:37.Z", "now"])
    func timeThatCouldBeMisreadIsRefused(text: String) { #expect(throws: InputError.self) { try RFC3339.parse(text) } }

    @Test(arguments: [
        ("2016-12-31T23:59:60Z", "2016-12-31T23:59:59.000Z"), ("1000-01-31 09:00z", "1000-01-31T09:00:00.000Z"),
        ("2026-01-31T09:00:00.1779999999999Z", "2026-01-31T09:00:00.178Z"),
    ])
    func unusualTimeKeepsItsValue(text: String, written: String) throws {
        #expect(try RFC3339.format(RFC3339.parse(text)) == written)
    }

    @Test func absurdDatesAreClamped() {
        let texts = [Double.infinity, -.infinity, .nan].map { RFC3339.format(Date(timeIntervalSince1970: $0)) }
        #expect(texts == ["9999-12-31T23:59:59.000Z", "0001-01-01T00:00:00.000Z", "1970-01-01T00:00:00.000Z"])
    }

    @Test func waitsAreRoundedUp() { #expect(Duration.microseconds(1001).milliseconds == 2) }
}
