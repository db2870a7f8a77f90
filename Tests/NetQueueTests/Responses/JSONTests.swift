import FoundationEssentials
import NetQueue
import Testing

@Suite struct JSONTests {
    @Test func membersAreReadAndWritten() async throws {
        var json = try await received(#"{"user":{"tags":["a"],"on":true,"n":2.0}}"#, by: Request<JSON>("x"))
        #expect(json.user.tags[0].string == "a" && json.user.on.bool == true && json.user.n.int == 2)
        #expect(json.user.tags[-1].isNull && json.no.such[3].isNull && json.user.on.int == nil)
        json.user = ["name": "Ada"]
        json.user.home.city = "London"
        #expect(json.description == #"{"user":{"home":{"city":"London"},"name":"Ada"}}"#)
    }

    @Test func numbersStayExact() throws {
        let text = "[9223372036854775807,-9223372036854775808,18446744073709551615,1.10,1e999,9007199254740993.0]"
        let json = try JSON(parsing: text)
        #expect(json.description == text)
        #expect(json[0].int == .max && json[1].int == .min && json[2].uint64 == .max)
        #expect(json[2].int == nil && json[3].int == nil && json[4].int == nil && json[5].int == nil)
        #expect(JSON(Double.nan).isNull)
    }

    @Test func itNestsInCodableValues() throws {
        let text = #"{"a":[9223372036854775807,18446744073709551615,1.5,"1",true,null,{}]}"#
        let decoded = try JSONDecoder().decode([String: JSON].self, from: Data(text.utf8))
        #expect(JSON.object(decoded).description == text)
        #expect(try JSONEncoder().encode(decoded) == Data(text.utf8))
    }

    @Test func escapesAreReadAndWritten() throws {
        let json = try JSON(parsing: #""\ud83d\ude00 \ud83d\u0041 \u00e9\/\n\u001b\u202e""#)
        #expect(json.string == "😀 \u{FFFD}A é/\n\u{1b}\u{202e}")
        #expect(json.description == #""😀 �A é/\n\u001b\u202e""#)
        let pretty = (["b": [1], "a": [:]] as JSON).encoded(pretty: true)
        #expect(String(decoding: pretty, as: UTF8.self) == "{\n  \"a\": {},\n  \"b\": [\n    1\n  ]\n}")
    }

    @Test(arguments: [
        ("", 0), ("[1,]", 3), ("01", 1), ("1.", 2), ("-", 1), (#"{"a" 1}"#, 5), ("{a:1}", 1), ("\"a\n\"", 2),
        (#""\x""#, 2), (#""\u12"#, 5), ("nul", 0), ("[] []", 3), (String(repeating: "[", count: 257), 256),
    ])
    func anErrorGivesItsOffset(text: String, offset: Int) {
        #expect(#expect(throws: JSON.SyntaxError.self) { try JSON(parsing: text) }?.offset == offset)
    }

    @Test func aPointerFindsOnlyWhatIsThere() throws {
        let json = try JSON(parsing: #"{"a/b":[{"~":null}],"":1}"#)
        #expect(json.value(atPointer: "/a~1b/0/~0") == .null)
        #expect(json.value(atPointer: "/") == 1 && json.value(atPointer: "") == json)
        for pointer in ["a", "/a~1b/00", "/a~1b/1", "/a~1b/-", "/a~2", "/a~1b/99999999999999999999"] {
            #expect(json.value(atPointer: pointer) == nil)
        }
    }
}
