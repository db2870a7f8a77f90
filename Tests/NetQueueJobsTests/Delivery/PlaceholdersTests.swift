import FoundationEssentials
import NetQueueCore
import NetQueueJobs
import Testing

@Suite struct PlaceholdersTests {
    let values: Placeholders

    init() throws {
        let response = #"{"id":9007199254740993,"s":"a/b \"c\"&d","up":"..","none":null,"o":{"a/b":[1,true]}}"#
        values = try Placeholders(response: Data(response.utf8))
    }

    @Test(arguments: [
        ("/x/{{after/id}}", "/x/9007199254740993"), ("/%7B%7Bafter/o/a~1b/1%7d%7d", "/true"),
        ("/{{after/s}}?q={{after/s}}", "/a%2Fb%20%22c%22%26d?q=a%2Fb%20%22c%22%26d"),
        ("/{{afterwards}}/{{after/id", "/{{afterwards}}/{{after/id"),
    ])
    func inATarget(template: String, filled: String) throws { #expect(try values.fill(target: template) == filled) }

    @Test(arguments: [
        (#"{"a": {{after/id}}, "b":"{{after\/id}}"}"#, #"{"a": 9007199254740993, "b":"9007199254740993"}"#),
        (#"["\"{{after/s}}", {{after/s}}]"#, #"["\"a/b \"c\"&d", "a/b \"c\"&d"]"#), ("[{{after/none}}]", "[null]"),
    ])
    func inJSON(template: String, filled: String) throws {
        #expect(String(decoding: try values.fill(json: Data(template.utf8)), as: UTF8.self) == filled)
    }

    @Test(arguments: ["/{{after/missing}}", "/a/{{after/up}}", "/a/{{after/none}}"])
    func aValueThatWouldChangeTheResourceIsRefused(template: String) {
        #expect(throws: InputError.self) { try values.fill(target: template) }
    }
}
