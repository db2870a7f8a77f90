import FoundationEssentials
import NetQueueCore
import Testing

@testable import NetQueueJobs

@Suite struct JobOptionsTests {
    @Test func optionsAreTakenOutOfHeadersInAnyCase() throws {
        var headers: Headers = [
            "netqueue-lane": "till", "X-Kept": "1", "Idempotency-Key": "k", "Netqueue-Retry-On": "404, 409",
            "NETQUEUE-RETRY-ON": "423", "Netqueue-At-Most-Once": "TRUE", "Netqueue-Delay": "1.5 s",
        ]
        let options = try JobOptions(takingFrom: &headers)
        #expect(headers == ["X-Kept": "1"])
        #expect(options.lane == "till" && options.key == "k" && options.atMostOnce)
        #expect(options.retryOn == [404, 409, 423] && options.delay == .milliseconds(1500))

        var again = Headers(options.headers)
        #expect(try JobOptions(takingFrom: &again) == options)
    }

    @Test(arguments: [
        ("Netqueue-Lan", "x", "did you mean Netqueue-Lane"), ("Netqueue-Priority", "high", "Netqueue-Priority"),
        ("Netqueue-Lane", String(repeating: "x", count: 256), "255 bytes"), ("Netqueue-Lane", "", "empty"),
        ("Netqueue-Max-Attempts", "0", "from 1"), ("Netqueue-After", "?", "not a job id"),
        ("Netqueue-Delay", "99999999999999999999d", "limit of 36500d"), ("Netqueue-At", "2026-01-01T09:00", "zone"),
    ])
    func aBadOptionIsNamed(name: String, value: String, message: String) {
        var headers = Headers([Header(Header.Name(name), value)])
        let error = #expect(throws: InputError.self) { try JobOptions(takingFrom: &headers) }
        #expect(error?.description.contains(message) == true)
    }

    @Test(arguments: [1, 31, 32, 1_000_000, 1 << 59]) func anIDReadsBack(sequence: Int) {
        let id = JobID(sequence: sequence)
        #expect(JobID(id.description) == id)
    }

    @Test func aKeyIsAVersion7UUID() throws {
        let key = NewJob.makeKey(at: Date(milliseconds: 0x0190_0000_0001))
        #expect(UUID(uuidString: key) != nil && key.hasPrefix("01900000-0001-7"))
    }

    @Test(arguments: ["ftp://host/x", "host/x", "shop:x", "shop:/a/%2e%2e/b", "http://", "http://h/a b"])
    func aBadTargetIsRefused(text: String) {
        #expect(throws: InputError.self) { try JobTarget(parsing: text) }
    }
}
