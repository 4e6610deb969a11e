package rig

import "testing"

// Nearly every assertion goes through Match, so it must be able to fail.
func TestMatch(t *testing.T) {
	got := ParseObject(t, `{"n":9007199254740993,"s":"x","null":null,"empty":[],"names":["b","a"],"list":[{"k":1,"other":2}]}`)
	for _, tc := range []struct {
		key        string
		fits, jars any
	}{
		{"n", 9007199254740993, 9007199254740992},
		{"n", AnyNumber, AnyString},
		{"s", AnyString, AnyNumber},
		{"s", "x", Absent},
		{"missing", Absent, nil},
		{"null", nil, Set{}},
		{"null", nil, []Object{}},
		{"null", nil, Object{}},
		{"empty", []Object{}, nil},
		{"names", Set{"a", "b"}, Set{"a", "a"}},
		{"names", []string{"b", "a"}, []string{"a", "b"}},
		{"list", []Object{{"k": 1}}, []Object{{"k": 2}}},
		{"list", []Object{{}}, []Object{{}, {}}},
	} {
		if err := got.Match(Object{tc.key: tc.fits}); err != nil {
			t.Error(err)
		}
		if got.Match(Object{tc.key: tc.jars}) == nil {
			t.Errorf("%s matched %v", tc.key, tc.jars)
		}
	}
	if got.Match(nil) == nil || Object(nil).Match(Object{}) == nil {
		t.Error("an object matched the lack of one")
	}
}
